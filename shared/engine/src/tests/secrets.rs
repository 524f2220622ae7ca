use stepwell_model::access::{GetSecretNames, ReadSecret, SecretRead, SetSecret};

use super::*;

fn change(sealed: Option<&'static str>, seen: Position) -> SetSecret {
    SetSecret { organization: DEFAULT_ORGANIZATION, name: "name".into(), sealed: sealed.map(Into::into), seen }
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
    assert!(matches!(read(&mut shard, holders[1]), SecretRead::Sealed(_)));
    shard.report(1, (1, 2), 0, &[COMPLETED]);
    assert_eq!(read(&mut shard, holders[1]), SecretRead::NotHolder);
}

#[test]
fn a_late_copy_does_not_bring_a_deleted_secret_back() {
    let (mut shard, set) = (Core::new(), change(Some("sealed"), Position::default()));
    assert_eq!(shard.send(set.clone()), shard.send(set.clone()));
    shard.send(change(None, Position::default().plus(1000))).unwrap();
    assert_eq!(shard.send(set).unwrap_err().code, Code::ConcurrentChange);
    assert_eq!(shard.send(GetSecretNames(DEFAULT_ORGANIZATION)), []);
}
