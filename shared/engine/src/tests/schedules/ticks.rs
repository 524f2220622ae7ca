//! Tests of which ticks run.

use super::*;

#[test]
fn each_tick_starts_a_run_with_the_input_and_keys_of_its_own() {
    let mut shard = Core::scheduled(r#""every": "10s", "input": {"n": 1}"#);
    shard.live_until(second(25));
    assert_eq!(shard.ran(), [10, 20]);
    let [(one, trigger), (other, _)] = &shard.accepted()[..] else { unreachable!() };
    assert_eq!((one.origin, &*one.origin_ref), (Origin::Schedule, "s"));
    assert_eq!((&one.source.input, &trigger["manual"]), (&Value::Inline(r#"{"n": 1}"#.into()), &false.into()));
    assert_ne!(one.source.seed, other.source.seed);
}

#[test]
fn a_daily_time_in_the_changed_hour_runs_once_a_day_through_failovers() {
    for (from, expected) in [
        ("2024-03-09T12:00:00Z", ["2024-03-10T06:30:00.000Z", "2024-03-10T07:00:00.000Z"]),
        ("2024-11-02T12:00:00Z", ["2024-11-03T05:30:00.000Z", "2024-11-03T07:30:00.000Z"]),
    ] {
        let mut shard = Core { now: from.parse().unwrap(), ..Core::default() };
        shard.declare(r#""triggers": [{"cron": "30 1,2 * * *", "timezone": "America/New_York"}]"#);
        for _ in 0..96 {
            shard.live_until(shard.now + Duration::from_secs(900));
            shard.fail_over(shard.journal.len());
        }
        assert_eq!(shard.ran().into_iter().map(|at| second(at).to_string()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn missed_ticks_follow_the_policy_and_the_next_is_on_time() {
    // Each case has the day on which the engine is back, the days of the runs until day 12, and the skipped ticks.
    for (catch_up, back, days, skipped) in [
        ("latest", 4, &[3, 6, 9, 12][..], 0),
        ("latest", 10, &[9, 12], 2),
        ("all", 10, &[3, 6, 9, 12], 0),
        ("none", 4, &[6, 9, 12], 1),
        ("none", 10, &[12], 3),
    ] {
        for cadence in [r#""every": "3d""#, r#""cron": "0 0 */3 * *""#] {
            let mut shard = Core::scheduled(&format!(r#"{cadence}, "catchUp": "{catch_up}""#));
            shard.down_until(second(back * DAY));
            shard.live_until(second(12 * DAY));
            let expected: Vec<_> = days.iter().map(|day| day * DAY).collect();
            assert_eq!((shard.ran(), shard.schedule().skipped), (expected, skipped), "{cadence} {catch_up} {back}");
        }
    }
}

#[test]
fn a_century_of_missed_seconds_is_not_walked_through() {
    let back = 36_500 * DAY;
    for (cadence, counted) in [(r#""every": "1s""#, (back - 1, true)), (r#""cron": "* * * * * *""#, (1000, false))] {
        let mut shard = Core::scheduled(cadence);
        shard.down_until(second(back));
        let Skip { first, last, ticks, exact, .. } = shard.schedule().skips[0];
        assert_eq!((shard.ran(), first, last, (ticks, exact)), (vec![back], second(1), second(back - 1), counted));
    }
}

#[test]
fn all_runs_the_last_thousand_in_order_and_one_is_queued_at_a_time() {
    for cadence in [r#""every": "1s""#, r#""cron": "* * * * * *""#] {
        let mut shard = Core::scheduled(&format!(r#"{cadence}, "catchUp": "all""#));
        shard.pass(1500);
        assert_eq!((shard.ran(), shard.state.next_timer()), (vec![501], None));
        shard.down_until(second(1510));
        assert_eq!(shard.ran(), (501..=1510).collect::<Vec<_>>());
        let Schedule { skipped, skips, .. } = shard.schedule();
        assert_eq!((skipped, &*skips[0].reason), (500, "limit missedTicks=1000 was reached"));
    }
}

#[test]
fn a_tick_is_skipped_while_a_run_is_queued_but_not_while_it_runs() {
    let mut shard = Core::scheduled(r#""every": "10s""#);
    shard.pass(10);
    shard.fail_over(shard.journal.len());
    for _ in 0..7 {
        shard.pass(10);
    }
    let Schedule { skipped, skips, last_run, .. } = shard.schedule();
    assert_eq!((skipped, skips.len(), skips[0].first), (7, 5, second(80)));
    assert!(skips[0].reason.contains("still queued"));
    shard.execute(last_run.unwrap().id, &[step_done()]);
    shard.pass(10);
    assert_eq!(shard.ran(), [10, 90]);
}

#[test]
fn a_refused_tick_is_skipped_with_the_reason() {
    for (options, ran, reason) in [
        (r#""workflowId": "one""#, &[10][..], "is still open"),
        (r#""workflowId": "one", "conflictPolicy": "use_existing""#, &[10], "is still open"),
        (r#""workflowId": "{input.id}""#, &[], "input.id"),
    ] {
        let mut shard = Core::default();
        shard.declare(&format!(r#"{options}, "triggers": [{{"every": "10s"}}]"#));
        shard.pass(10);
        if let Some(run) = shard.schedule().last_run {
            shard.execute(run.id, &[step_done()]);
        }
        shard.pass(10);
        let Schedule { skips, next, .. } = shard.schedule();
        assert_eq!((&shard.ran()[..], skips[0].first, next), (ran, second(20), second(30)));
        assert!(skips[0].reason.contains(reason), "{skips:?}");
    }
}

#[test]
fn all_waits_for_its_own_run_to_free_the_workflow_id() {
    let mut shard = Core::default();
    shard.declare(r#""workflowId": "one", "triggers": [{"every": "10s", "catchUp": "all"}]"#);
    shard.pass(25);
    let first = shard.schedule().last_run.unwrap().id;
    shard.execute(first, &[step_done()]);
    shard.pass(1);
    shard.execute(first, &[COMPLETED]);
    shard.live_until(second(29));
    assert_eq!(shard.ran(), [10, 20]);
}

#[test]
fn a_tick_that_meets_overload_is_tried_again_without_spinning() {
    for catch_up in ["latest", "all", "none"] {
        for store_is_behind in [false, true] {
            let mut shard = Core::scheduled(&format!(r#""every": "100s", "catchUp": "{catch_up}""#));
            shard.holds_starts = store_is_behind;
            shard.limits.queued_runs = usize::from(store_is_behind);
            shard.live_until(second(160));
            let attempts = shard.schedule().blocked.unwrap().attempts;
            assert!(shard.ran().is_empty() && (10..25).contains(&attempts), "{attempts}");
            shard.holds_starts = false;
            shard.limits.queued_runs = 1;
            shard.live_until(second(165));
            assert_eq!((shard.ran(), shard.schedule().blocked), (vec![100], None), "{catch_up}");
        }
    }
}

#[test]
fn a_reuse_policy_is_decided_on_a_lookup_from_the_store() {
    let mut shard = Core::default();
    shard.declare(r#""workflowId": "one", "reusePolicy": "reject_duplicate", "triggers": [{"every": "100s"}]"#);
    let inform = |lookup_result| ProvideTickLookups { organization: DEFAULT_ORGANIZATION, lookup_result };
    let mut earlier = LookupResult::default();
    for tick in [100, 200] {
        shard.live_until(second(tick));
        // The second lookup result says that no run has had the id, which is out of date.
        let lookup_request = shard.send(inform(earlier));
        assert_eq!(lookup_request.workflow_ids, ["one"]);
        earlier = shard.look_up(lookup_request);
        for _ in 0..2 {
            assert_eq!(shard.send(inform(earlier.clone())), LookupRequest::default());
        }
        shard.work();
        shard.record();
    }
    assert_eq!(shard.ran(), [100]);
    assert!(shard.schedule().skips[0].reason.contains("reject_duplicate"));
}

#[test]
fn many_schedules_that_are_due_at_once_take_several_commits() {
    let mut shard = Core::default();
    let definition = |n| Definition::parse(&format!(r#"{{"name": "w{n}", "triggers": [{{"every": "1m"}}]}}"#)).unwrap();
    shard.deploy((0..100).map(|n| Version { definition: definition(n), ..version("", "v", &[]) }).collect()).unwrap();
    shard.pass(60);
    assert_eq!((shard.ran().len(), shard.state.next_timer()), (32, Some(second(60))));
    shard.live_until(second(60));
    assert_eq!(shard.ran().len(), 100);
}
