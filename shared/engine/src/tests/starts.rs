use super::*;

#[test]
fn a_repeated_start_is_known_however_late_it_comes() {
    for key in [Digest::from(run_id(1)), Digest::of(&[b"the caller's"])] {
        let mut shard = Core::new();
        let start = ActionRequest { key, ..shard.start_of(1) };
        let first = shard.submit(start.clone()).unwrap().idempotency_record;
        assert_eq!(shard.send(start.clone()).unwrap().idempotency_record, first);

        shard.complete(1);
        shard.record();
        assert!(matches!(shard.send(start.clone()), Err(Rejection::LookUp(_))));
        assert_eq!(shard.submit(start).unwrap(), ActionResult { idempotency_record: first, run: None });
        shard.start(2);
    }
}

#[test]
fn nothing_crosses_between_organizations() {
    let mut shard = Core::new();
    let run = shard.launch("w", r#"{"workflowId": "a"}"#);
    let other = Name::from("other");
    assert_eq!(
        refusal(shard.send(ActionRequest { organization: other.clone(), ..shard.start_of(2) })),
        Some(Code::WorkflowNotFound)
    );
    for target in [Target::Run(run), Target::WorkflowId("a".into())] {
        assert_eq!(shard.send(GetRun { organization: other.clone(), target: target.clone(), watch: None }), None);
        let terminate =
            shard.request_for(run_id(3), Action::Control { target, control: Control::Terminate, reason: None });
        assert_eq!(shard.send(ActionRequest { organization: other.clone(), ..terminate }).ok(), None);
    }
}

#[test]
fn overload_refuses_starts_and_holds_triggers_back() {
    for limits in [Limits { queued_runs: 1, ..Limits::default() }, Limits { unrecorded_bytes: 1, ..Limits::default() }]
    {
        let mut shard = Core { limits, ..Core::new() };
        shard.start(1);
        assert_eq!(refusal(shard.send(shard.start_of(2))), Some(Code::Overloaded));
        assert_eq!(shard.send(shard.trigger_of(1, "e")), Err(Rejection::Later));
        shard.complete(1);
        shard.record();
        assert_eq!(shard.send(shard.trigger_of(1, "e")), Ok(Triggered::Delivered));
    }
}

#[test]
fn a_slow_store_makes_new_starts_wait_but_not_repeats() {
    let mut shard = Core::new();
    shard.start(1);
    shard.holds_starts = true;
    assert_eq!([2, 1].map(|run| shard.send(shard.start_of(run)).err()), [Some(Rejection::Later), None]);
    assert_eq!(shard.send(shard.trigger_of(1, "e")), Err(Rejection::Later));
}

#[test]
fn a_trigger_starts_each_listener_once() {
    let mut shard = Core::new();
    shard.deploy(vec![version("x", "v1", &["e", "e"]), version("y", "v1", &["f"])]).unwrap();
    assert_eq!(shard.send(shard.trigger_of(7, "e")), Ok(Triggered::Delivered));
    shard.record();
    assert_eq!(shard.send(shard.trigger_of(7, "e")), Ok(Triggered::Repeated));
    let mut workflows: Vec<_> = shard.state.runs().map(|run| run.workflow.as_str()).collect();
    workflows.sort_unstable();
    assert_eq!(workflows, ["w", "x"]);

    let message = TriggerMessage { stream: Timestamp(2), sequence: 7 };
    assert_eq!(shard.send(Trigger { message, ..shard.trigger_of(7, "f") }), Ok(Triggered::Delivered), "a new stream");
}

#[test]
fn what_becomes_of_a_trigger() {
    let mut shard = Core::new();
    shard.deploy((0..40).map(|index| version(&format!("many{index}"), "v1", &["many"])).collect()).unwrap();
    let key = Some(Digest::of(&[b"id"]));
    let fault = Some(Refusal::new(Code::InvalidJson, ""));
    let large = Document::new(vec![b'1'; INLINE_BYTES_MAX].into());
    let keyed = |sequence, key: Option<Digest>, found| {
        let lookup_result =
            LookupResult { idempotency_records: vec![(key.unwrap(), found)], ..LookupResult::default() };
        Trigger { key, lookup_result, ..shard.trigger_of(sequence, "e") }
    };
    for (case, trigger, expected) in [
        ("new id", keyed(1, key, None), Ok(Triggered::Delivered)),
        ("same id", keyed(2, key, None), Ok(Triggered::Repeated)),
        ("old id", keyed(3, Some(Digest::random()), Some(IdempotencyRecord::default())), Ok(Triggered::Repeated)),
        ("unheard", shard.trigger_of(4, "typo"), Ok(Triggered::DeadLetter)),
        ("faulty", Trigger { fault, ..shard.trigger_of(5, "e") }, Ok(Triggered::DeadLetter)),
        ("dead letter again", shard.trigger_of(5, "e"), Ok(Triggered::Repeated)),
        ("many copies", Trigger { body: large, ..shard.trigger_of(6, "many") }, Err(Rejection::ByReference)),
    ] {
        assert_eq!(shard.send(trigger), expected, "{case}");
    }
    assert_eq!(shard.state.counts().queued, 1);
}

#[test]
fn a_run_keeps_its_version_and_a_late_deploy_undoes_nothing() {
    let mut shard = Core::new();
    shard.start(1);
    let versions = vec![version("w", "v2", &[])];
    let second = Action::Deploy(Deploy { as_draft: true, as_published: true, versions, seen: shard.position });
    assert_eq!([(); 2].map(|()| refusal(shard.act(second.clone()))), [None; 2]);
    shard.deploy(vec![version("w", "v3", &[])]).unwrap();
    assert_eq!(refusal(shard.act(second)), Some(Code::ConcurrentChange));

    shard.start(2);
    assert_eq!(shard.run(2).version, "v3");
    assert_eq!(shard.send(shard.trigger_of(1, "e")), Ok(Triggered::DeadLetter));
    let Claimed::Granted(grant) = shard.claim(1, 1, 1, false) else { panic!() };
    assert_eq!(grant.code, version("w", "v1", &[]).code);
}

#[test]
fn an_idempotency_record_with_no_fingerprint_answers_any_request_with_its_key() {
    use stepwell_model::Fingerprint;
    use stepwell_model::messages::Idempotency;

    for (first, expected) in [(None, None), (Some("1"), Some(Code::IdempotencyKeyReused))] {
        let mut shard = Core::new();
        let key = Digest::random();
        let mut start = |run, body: Option<&str>| {
            let fingerprint = body.map(|json| Fingerprint::of_json(json.as_bytes()));
            let idempotency = Idempotency { fingerprint, ..Idempotency::default() };
            refusal(shard.submit(ActionRequest { key, idempotency, ..shard.start_of(run) }))
        };
        assert_eq!([start(1, first), start(2, Some("2"))], [None, expected]);
        assert_eq!(shard.state.counts().queued, 1);
    }
}
