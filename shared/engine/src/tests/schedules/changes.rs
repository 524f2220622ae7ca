//! Deploys, operators and rebuilds.

use super::*;

#[test]
fn a_deploy_keeps_replaces_or_stops_a_timer() {
    let named = r#"{"name": "s", "every": "10s"}"#;
    let unnamed = r#"{"every": "10s"}"#;
    // Each case has the triggers at first, the triggers from second 15, and the runs until second 40.
    for (before, after, expected) in [
        (named, named, &[10, 20, 30, 40][..]),
        (unnamed, r#"{"every": "22s"}, {"every": "10s"}"#, &[10, 20, 30, 37, 40]),
        (named, r#"{"name": "s", "every": "12s"}"#, &[10, 27, 39]),
        (named, r#"{"name": "s", "cron": "*/16 * * * * *"}"#, &[10, 16, 32]),
        (named, r#"{"name": "s", "every": "10s", "input": 1}"#, &[10, 25, 35]),
        (unnamed, r#"{"every": "12s"}"#, &[10, 27, 39]),
        (named, "", &[10]),
    ] {
        let mut shard = Core::default();
        shard.declare(&format!(r#""triggers": [{before}]"#));
        shard.live_until(second(15));
        shard.declare(&format!(r#""triggers": [{after}]"#));
        shard.live_until(second(21));
        shard.fail_over(shard.journal.len());
        shard.live_until(second(40));
        assert_eq!(shard.ran(), expected, "{after}");
        assert!(shard.accepted()[1..].iter().all(|(run, _)| run.version != "0"), "an old version ran");
    }
}

#[test]
fn a_pause_outlasts_deploys_and_its_ticks_never_run() {
    for (every, expected) in [("10s", [10, 50]), ("12s", [10, 51])] {
        let mut shard = Core::scheduled(r#""every": "10s", "catchUp": "all""#);
        shard.live_until(second(15));
        shard.act(schedule_action("s", ScheduleChange::Pause)).unwrap();
        shard.declare(&format!(r#""triggers": [{{"name": "s", "every": "{every}", "catchUp": "all"}}]"#));
        shard.live_until(second(45));
        shard.act(schedule_action("s", ScheduleChange::Resume)).unwrap();
        shard.live_until(second(55));
        assert_eq!((shard.ran(), shard.schedule().skipped), (expected.to_vec(), 0));
    }
}

#[test]
fn late_copies_of_changes_do_nothing() {
    let mut shard = Core::scheduled(r#""every": "100s""#);
    let [pause, fire] = [ScheduleChange::Pause, ScheduleChange::Fire]
        .map(|what| shard.request_for(RunId::generate(), schedule_action("s", what)));
    shard.submit(pause.clone()).unwrap();
    let fired = shard.submit(fire.clone()).unwrap().idempotency_record;
    shard.act(schedule_action("s", ScheduleChange::Resume)).unwrap();
    shard.work();
    shard.record();
    shard.submit(pause).unwrap();
    assert_eq!(shard.submit(fire).unwrap().idempotency_record, fired);
    shard.live_until(second(100));
    assert_eq!((shard.ran(), &shard.accepted()[0].1["manual"]), (vec![0, 100], &true.into()));
    assert_eq!(refusal(shard.act(schedule_action("other", ScheduleChange::Fire))), Some(Code::ScheduleNotFound));
}

#[test]
fn no_tick_of_an_unknown_interval_runs_and_none_until_a_restored_workflow_is_resumed() {
    for catch_up in ["latest", "all"] {
        for (restored, expected, reason) in
            [(false, &[10, 60, 70, 80][..], "NATS lost its data"), (true, &[10, 80], "restored from a backup")]
        {
            let mut shard = Core::scheduled(&format!(r#""every": "10s", "catchUp": "{catch_up}""#));
            shard.live_until(second(15));
            shard.pause_workflow(restored);
            shard.now = second(55);
            shard.commit(JournalEvent::Rebuilt(Rebuild {
                recorded_until: second(15),
                at: shard.now,
                restored,
                settled: false,
            }));
            shard.decide(|decider| decider.settle());
            let Schedule { skipped, skips, .. } = shard.schedule();
            assert!(skipped == 4 && skips[0].reason.contains(reason), "{skips:?}");
            shard.live_until(second(75));
            shard.pause_workflow(false);
            shard.live_until(second(85));
            assert_eq!(shard.ran(), expected, "{catch_up} {restored}");
        }
    }
}
