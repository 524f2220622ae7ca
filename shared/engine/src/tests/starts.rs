use super::*;

fn code(started: Started) -> Option<Code> {
    if let Started::Refused(refusal) = started { Some(refusal.code) } else { None }
}

#[test]
fn a_repeated_start_is_known_however_late_it_comes() {
    let mut shard = Core::new();
    let start = shard.start_of(1);
    assert!(matches!(shard.send(start.clone()), Started::Created(_)));
    assert_eq!(shard.send(start.clone()), Started::Repeated(run_id(1)));

    shard.complete(1);
    shard.record();
    assert_eq!(shard.state.run(run_id(1)), None);
    assert_eq!(shard.send(start), Started::CheckStore);
    shard.start(2);
}

#[test]
fn a_key_starts_one_run() {
    let mut shard = Core::new();
    let keyed = |shard: &Core, run| Start { start_key: Some(Digest::of(&[b"k"])), ..shard.start_of(run) };
    let (first, second) = (keyed(&shard, 1), keyed(&shard, 2));
    shard.send(first);
    assert_eq!(shard.send(second.clone()), Started::Repeated(run_id(1)));
    shard.record();
    assert_eq!(shard.send(second), Started::CheckStore);
}

#[test]
fn a_workflow_id_belongs_to_one_open_run() {
    let mut shard = Core::new();
    let named = |shard: &Core, run| Start { workflow_id: Some("order-1".into()), ..shard.start_of(run) };
    shard.send(named(&shard, 1));
    let Started::Refused(refusal) = shard.send(named(&shard, 2)) else { panic!("two open runs have one id") };
    assert_eq!((refusal.code, refusal.run), (Code::WorkflowIdInUse, Some(run_id(1))));
    shard.complete(1);
    assert!(matches!(shard.send(named(&shard, 2)), Started::Created(_)));
}

#[test]
fn nothing_crosses_between_organizations() {
    let mut shard = Core::new();
    shard.start(1);
    assert_eq!(
        code(shard.send(Start { organization: "other".into(), ..shard.start_of(2) })),
        Some(Code::WorkflowNotFound)
    );
    assert_eq!(shard.send(GetRun { organization: "other".into(), run: run_id(1), watch: false }), None);
}

#[test]
fn overload_refuses_starts_and_holds_triggers_back() {
    for limits in [Limits { queued_runs: 1, ..Limits::default() }, Limits { unrecorded_bytes: 1, ..Limits::default() }]
    {
        let mut shard = Core { limits, ..Core::new() };
        shard.start(1);
        assert_eq!(code(shard.send(shard.start_of(2))), Some(Code::Overloaded));
        assert_eq!(shard.send(shard.trigger_of(1, "e")), Triggered::Later);
        shard.complete(1);
        shard.record();
        assert_eq!(shard.send(shard.trigger_of(1, "e")), Triggered::Started);
    }
}

#[test]
fn a_slow_store_makes_new_starts_wait_but_not_repeats() {
    let mut shard = Core::new();
    shard.start(1);
    shard.holds_starts = true;
    assert_eq!([2, 1].map(|run| shard.send(shard.start_of(run))), [Started::Later, Started::Repeated(run_id(1))]);
    assert_eq!(shard.send(shard.trigger_of(1, "e")), Triggered::Later);
}

#[test]
fn a_trigger_starts_each_listener_once() {
    let mut shard = Core::new();
    shard.deploy(vec![version("x", "v1", &["e", "e"]), version("y", "v1", &["f"])]).unwrap();
    assert_eq!(shard.send(shard.trigger_of(7, "e")), Triggered::Started);
    shard.record();
    assert_eq!(shard.send(shard.trigger_of(7, "e")), Triggered::Repeated);
    let mut workflows: Vec<_> = shard.state.runs().map(|run| run.workflow.as_str()).collect();
    workflows.sort_unstable();
    assert_eq!(workflows, ["w", "x"]);

    let message = TriggerMessage { stream: Timestamp(2), sequence: 7 };
    assert_eq!(shard.send(Trigger { message, ..shard.trigger_of(7, "f") }), Triggered::Started, "a new stream");
}

#[test]
fn what_becomes_of_a_trigger() {
    let mut shard = Core::new();
    shard.deploy((0..10).map(|index| version(&format!("many{index}"), "v1", &["many"])).collect()).unwrap();
    let (key, fault) = (Some(Digest::of(&[b"id"])), Some(Refusal::new(Code::InvalidJson, "")));
    let large = Value::Inline(vec![b'1'; INLINE_BYTES_MAX].into());
    for (case, trigger, expected) in [
        ("new id", Trigger { start_key: key, ..shard.trigger_of(1, "e") }, Triggered::Started),
        ("same id", Trigger { start_key: key, ..shard.trigger_of(2, "e") }, Triggered::Repeated),
        ("old id", Trigger { found_in_store: true, ..shard.trigger_of(3, "e") }, Triggered::Repeated),
        ("unheard", shard.trigger_of(4, "typo"), Triggered::DeadLetter),
        ("faulty", Trigger { fault, ..shard.trigger_of(5, "e") }, Triggered::DeadLetter),
        ("dead letter again", shard.trigger_of(5, "e"), Triggered::Repeated),
        ("many copies", Trigger { body: large, ..shard.trigger_of(6, "many") }, Triggered::SendByReference),
    ] {
        assert_eq!(shard.send(trigger), expected, "{case}");
    }
    assert_eq!(shard.state.counts().queued, 1);
}

#[test]
fn a_run_keeps_its_version_and_a_late_deploy_undoes_nothing() {
    let mut shard = Core::new();
    shard.start(1);
    let second =
        Deploy { organization: DEFAULT_ORGANIZATION, versions: vec![version("w", "v2", &[])], seen: shard.position };
    assert_eq!((shard.send(second.clone()), shard.send(second.clone())), (Ok(()), Ok(())));
    shard.deploy(vec![version("w", "v3", &[])]).unwrap();
    assert_eq!(shard.send(second).unwrap_err().code, Code::ConcurrentChange);

    shard.start(2);
    assert_eq!(shard.run(2).version, "v3");
    assert_eq!(shard.send(shard.trigger_of(1, "e")), Triggered::DeadLetter);
    let Claimed::Granted(grant) = shard.claim(1, 1, 1, false) else { panic!() };
    assert_eq!(grant.code, version("w", "v1", &[]).code);
}
