use stepwell_model::messages::{GetSecretNames, GetSecretValues, ReadSecret, SecretRead, SetSecret};

use super::*;

fn change(encrypted: Option<&'static str>, seen: Position) -> SetSecret {
    SetSecret { organization: DEFAULT_ORGANIZATION, name: "name".into(), encrypted: encrypted.map(Into::into), seen }
}

#[test]
fn only_the_current_holder_reads_a_secret() {
    let mut shard = Core::new();
    shard.send(change(Some("sealed"), Position::default())).unwrap();
    shard.start(1);
    shard.silent.insert(NodeId(1));
    let holders = [1, 2].map(|executor| {
        shard.claim(1, 1, executor, false);
        let Phase::Claimed { holder, .. } = shard.run(1).phase else { panic!("it was not claimed") };
        holder
    });
    let read = |shard: &mut Core, holder| shard.send(ReadSecret { run: run_id(1), holder, name: "name".into() });
    assert_eq!(read(&mut shard, holders[0]), SecretRead::NotHolder);
    assert!(matches!(read(&mut shard, holders[1]), SecretRead::Encrypted(_)));
    shard.report(1, (1, 2), 0, &[COMPLETED]);
    assert_eq!(read(&mut shard, holders[1]), SecretRead::NotHolder);
}

#[test]
fn a_late_copy_does_not_bring_a_deleted_secret_back() {
    let mut shard = Core::new();
    let set = change(Some("sealed"), Position::default());
    assert_eq!(shard.send(set.clone()), shard.send(set.clone()));
    shard.send(change(None, Position::default().plus(1000))).unwrap();
    assert_eq!(shard.send(set).unwrap_err().code, Code::ConcurrentChange);
    assert_eq!(shard.send(GetSecretNames(DEFAULT_ORGANIZATION)), []);
}

#[test]
fn a_secret_that_is_replaced_often_forgets_only_its_own_oldest_values() {
    let mut shard = Core::new();
    for (name, count) in [("rare", 2), ("often", 200)] {
        for number in 0..count {
            let encrypted = Some(vec![number; 16 * 1024].into());
            shard
                .send(SetSecret { name: name.into(), encrypted, ..change(None, Position::default().plus(10_000)) })
                .unwrap();
        }
    }
    let commits = shard.commits();
    let stretches = [0..100, 100..commits.len()].map(|stretch| changes(&commits, stretch, commits.len()));
    for state in [&shard.state, &load(stretches.into_iter(), shard.position)] {
        let values = state.secret_values(&DEFAULT_ORGANIZATION);
        let numbers = Vec::from_iter(values.iter().map(|secret| secret.encrypted.as_ref().unwrap()[0]));
        // 128 former values fill the 2 MiB, and each secret has its present one.
        assert_eq!(numbers, Vec::from_iter((72..200).chain(0..2)));
    }
    let unchanged = GetSecretValues { organization: DEFAULT_ORGANIZATION, since: shard.position.plus(1), after: None };
    assert_eq!(shard.send(unchanged), None);
}
