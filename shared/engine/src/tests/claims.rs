use super::*;

fn granted(claimed: Claimed) -> Grant {
    let Claimed::Granted(grant) = claimed else { panic!("not granted: {claimed:?}") };
    grant
}

#[test]
fn a_redelivery_moves_a_run_only_from_a_silent_holder() {
    let mut shard = Core::new();
    shard.start(1);
    let first = granted(shard.claim(1, 1, 1, false));
    assert_eq!(granted(shard.claim(1, 1, 1, false)), first, "a repeated claim");
    assert_eq!(shard.claim(1, 1, 2, false), Claimed::StillHeld);

    shard.silent.insert(NodeId(1));
    let second = granted(shard.claim(1, 1, 2, false));
    assert_eq!((shard.run(1).claims, second.history.length, shard.run(1).restarts), (2, 4, 1));
    assert_eq!(granted(shard.claim(1, 1, 2, false)), second, "a repeated takeover");
    assert_eq!(shard.report(1, (1, 1), 0, &[COMPLETED]), Reported::NotHolder);
    assert_eq!(shard.report(1, (1, 2), 0, &[COMPLETED]), Reported::Committed);
}

#[test]
fn reports_are_taken_once_and_in_order() {
    let mut shard = Core::new();
    shard.start(1);
    shard.claim(1, 1, 1, false);
    for (case, offset, events, expected, length) in [
        ("first", 0, vec![step_done()], Reported::Committed, 3),
        ("again", 0, vec![step_done()], Reported::Committed, 3),
        ("gap", 2, vec![step_done()], Reported::Invalid, 3),
        ("empty", 1, vec![], Reported::Invalid, 3),
        ("the scheduler's own", 1, vec![HistoryEventKind::Woken], Reported::Invalid, 3),
        ("after the end", 1, vec![COMPLETED, step_done()], Reported::Invalid, 3),
        ("last", 1, vec![step_done(), COMPLETED], Reported::Committed, 5),
        ("late", 3, vec![HistoryEventKind::ClaimReleased], Reported::NotHolder, 5),
    ] {
        assert_eq!((shard.report(1, (1, 1), offset, &events), shard.run(1).length), (expected, length), "{case}");
    }
    assert_eq!(shard.run(1).status(), Status::Completed);
}

#[test]
fn the_third_stop_in_a_row_fails_a_run_and_happens_in_exclusive_execution() {
    for (finishes_a_step, status) in [(false, Status::Failed), (true, Status::Running)] {
        let mut shard = Core::new();
        shard.silent.extend([1, 2, 3].map(NodeId));
        shard.start(1);
        shard.claim(1, 1, 1, false);
        shard.claim(1, 1, 2, false);
        assert_eq!(
            shard.claim(1, 1, 3, false),
            Claimed::OnlyExclusive(Dispatch { shard: 0, run: run_id(1), claim: 3 })
        );
        assert!(matches!(shard.claim(1, 3, 3, false), Claimed::OnlyExclusive(_)));
        granted(shard.claim(1, 3, 3, true));
        if finishes_a_step {
            shard.report(1, (3, 3), 0, &[step_done()]);
        }
        shard.tick(Due::SilentHolders);
        assert_eq!((shard.run(1).status(), shard.run(1).restarts), (status, 3));
        assert_eq!(shard.run(1).error().map(|error| error.code), (!finishes_a_step).then_some(Code::WorkerStopped));
    }
}

#[test]
fn a_sleeping_run_wakes_at_its_time_with_what_is_not_recorded() {
    let mut shard = Core::new();
    shard.start(1);
    shard.claim(1, 1, 1, false);
    let until = Timestamp(100_000_000);
    shard.report(1, (1, 1), 0, &[step_done(), asleep(Some(until), 0)]);
    shard.record();
    shard.tick(Due::Timers);
    assert_eq!((shard.run(1).status(), shard.state.next_timer()), (Status::Sleeping, Some(until)));

    shard.now = until;
    shard.tick(Due::Timers);
    assert_eq!(shard.claim(1, 1, 1, false), Claimed::Gone, "the first dispatch");
    let history = granted(shard.claim(1, 2, 1, false)).history;
    assert_eq!((history.index, history.events.len(), history.length, shard.run(1).restarts), (4, 2, 6, 0));
}

#[test]
fn a_history_past_its_limit_ends_the_run() {
    let mut shard = Core { limits: Limits { history_events: 2, ..Limits::default() }, ..Core::new() };
    shard.start(1);
    shard.claim(1, 1, 1, false);
    assert_eq!(shard.report(1, (1, 1), 0, &[step_done(), step_done()]), Reported::Committed);
    assert_eq!(shard.report(1, (1, 1), 2, &[step_done()]), Reported::NotHolder);
    assert_eq!(shard.run(1).status(), Status::Terminated);
    assert!(shard.run(1).error().unwrap().message.starts_with("limit historyEvents=2 "));
}
