use super::*;

/// Leaves the run in that status.
fn bring_to(shard: &mut Core, id: RunId, status: Status) {
    let error = Box::new(Failure::new(Code::WorkflowFailed, "Error", ""));
    let ending = match status {
        Status::Queued => return,
        Status::Running => return shard.execute(id, &[step_done()]),
        Status::Sleeping => return shard.execute(id, &[asleep(None, 0)]),
        Status::Paused => {
            return drop(shard.act(Action::Control { target: Target::Run(id), control: Control::Pause, reason: None }));
        }
        Status::Completed => Ending::Completed(None),
        Status::Failed => Ending::Failed(error),
        Status::TimedOut => Ending::TimedOut(error),
        Status::Cancelled => Ending::Cancelled(error),
        _ => Ending::Terminated(error),
    };
    shard.execute(id, &[HistoryEventKind::Ended(ending)]);
}

#[test]
fn each_policy_with_each_earlier_status() {
    use Status::*;
    for status in [Queued, Running, Sleeping, Paused, Completed, Failed, TimedOut, Cancelled, Terminated] {
        for conflict in ["fail", "use_existing", "terminate_existing"] {
            for reuse in ["allow_duplicate", "allow_duplicate_failed_only", "reject_duplicate"] {
                for only_in_store in [false, true] {
                    let mut shard = Core::new();
                    let first = shard.launch("w", r#"{"workflowId": "a"}"#);
                    bring_to(&mut shard, first, status);
                    assert_eq!(shard.get(first).status(), status);
                    if only_in_store {
                        shard.record();
                    }
                    let options =
                        format!(r#"{{"workflowId": "a", "conflictPolicy": "{conflict}", "reusePolicy": "{reuse}"}}"#);
                    let found = match shard.act(Action::Start(launch("w", &options))) {
                        Ok(ActionResult { idempotency_record, .. }) => {
                            Ok((idempotency_record.created, idempotency_record.runs == [first]))
                        }
                        Err(Rejection::Refused(refusal)) => Err((refusal.code, refusal.run)),
                        Err(other) => panic!("{other:?}"),
                    };
                    let expected = match (status.group().is_open(), conflict, reuse, status) {
                        (true, "fail", ..) => Err((Code::WorkflowIdInUse, Some(first))),
                        (true, "use_existing", ..) => Ok((false, true)),
                        (false, _, "reject_duplicate", _) | (false, _, "allow_duplicate_failed_only", Completed) => {
                            Err((Code::WorkflowIdReused, Some(first)))
                        }
                        _ => Ok((true, false)),
                    };
                    assert_eq!(found, expected, "{status:?} {options} {only_in_store}");
                    let open = shard.state.runs().filter(|run| run.is_open()).count();
                    assert_eq!(open, usize::from(status.group().is_open() || expected.is_ok()));
                }
            }
        }
    }
}

#[test]
fn a_lookup_from_before_a_run_was_forgotten_is_not_believed() {
    let mut shard = Core::new();
    let options = r#"{"workflowId": "a", "reusePolicy": "reject_duplicate"}"#;
    let lookup_request = LookupRequest {
        workflow_ids: vec!["a".into()],
        idempotency_records: vec![run_id(9).into()],
        ..LookupRequest::default()
    };
    let slow = ActionRequest {
        lookup_result: shard.look_up(lookup_request),
        ..shard.request_for(run_id(9), Action::Start(launch("w", options)))
    };
    let first = shard.launch("w", options);
    shard.execute(first, &[COMPLETED]);
    shard.record();
    assert_eq!(refusal(shard.submit(slow)), Some(Code::WorkflowIdReused));
}

#[test]
fn a_declared_id_holds_for_triggers_too() {
    let mut shard = Core::new();
    let pay = r#"{"name": "pay", "workflowId": "pay-{input.id}", "triggers": [{"event": "due"}]}"#;
    let cart = r#"{"name": "cart", "workflowId": "cart-{input.id}",
                   "triggers": [{"event": "add", "signal": "item", "start": true}, {"event": "buy", "signal": "buy"}]}"#;
    shard.deploy(vec![declared(pay), declared(cart)]).unwrap();
    for (sequence, (event, body, expected)) in [
        ("due", r#"{"id": 1}"#, Triggered::Delivered),
        ("due", r#"{"id": 1}"#, Triggered::Repeated),
        ("due", r#"{}"#, Triggered::DeadLetter),
        ("buy", r#"{"id": 1}"#, Triggered::DeadLetter),
        ("add", r#"{"id": 1}"#, Triggered::Delivered),
        ("add", r#"{"id": 1}"#, Triggered::Delivered),
        ("buy", r#"{"id": 1}"#, Triggered::Delivered),
    ]
    .into_iter()
    .enumerate()
    {
        let trigger = Trigger { body: Document::new(body.into()), ..shard.trigger_of(sequence as u8, event) };
        assert_eq!(shard.send(trigger), Ok(expected), "{sequence}");
    }
    let cart = shard.state.find(&DEFAULT_ORGANIZATION, &Target::WorkflowId("cart-1".into())).unwrap();
    assert_eq!((shard.state.counts().queued, cart.state().signals), (2, 3));
}
