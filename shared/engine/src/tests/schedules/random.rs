//! Seeded sequences of downtime, failovers, overload and deploys.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const STEADY: &str = r#"{"name": "a", "every": "7s", "catchUp": "all"}, {"name": "b", "cron": "*/5 * * * * *"},
    {"name": "c", "every": "3s", "catchUp": "none"}"#;

/// The last schedule is edited, removed and added again. Its input is its interval.
fn triggers(changing: Option<u64>) -> String {
    let changing = changing.map(|every| format!(r#", {{"name": "d", "every": "{every}s", "input": {every}}}"#));
    format!(r#""triggers": [{STEADY}{}]"#, changing.unwrap_or_default())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_tick_runs_once_or_is_counted_as_skipped(moves in prop::collection::vec((0..9u8, 0..30u64), 1..50)) {
        let mut shard = Core::default();
        let mut changing = None;
        shard.declare(&triggers(changing));
        for (action, amount) in moves {
            let before = shard.accepted().len();
            match action {
                0 | 1 => shard.live_until(shard.now + Duration::from_secs(amount)),
                2 | 3 => shard.pass(amount),
                4 => shard.work(),
                5 | 6 => {
                    let timer = shard.state.next_timer();
                    shard.fail_over(shard.journal.len() * amount as usize / 29);
                    prop_assert_eq!(shard.state.next_timer(), timer);
                    // The new leader's clock may be behind.
                    shard.now = second(shard.now.since(second(amount % 4)).as_secs());
                }
                7 => shard.holds_starts = amount < 10,
                _ => {
                    changing = Some(amount % 4).filter(|every| *every > 0);
                    shard.declare(&triggers(changing));
                }
            }
            for (run, _) in shard.accepted()[before..].iter().filter(|(run, _)| run.origin_ref == "d") {
                prop_assert_eq!(Some(run.source.input.clone()), changing.map(|every| Value::Inline(every.to_string().into())));
            }
        }
        shard.holds_starts = false;
        let end = shard.now.since(Timestamp(0)).as_secs() + 200;
        shard.live_until(second(end));
        for (schedule, every) in shard.schedules().into_iter().zip([7, 5, 3]) {
            let runs = shard.accepted().into_iter().filter(|(run, _)| run.origin_ref == schedule.rule.name);
            let ticks: Vec<_> = runs.map(|(_, trigger)| scheduled_at(&trigger)).collect();
            prop_assert!(ticks.is_sorted_by(|one, next| one < next) && ticks.iter().all(|tick| tick % every == 0));
            prop_assert_eq!(ticks.len() as u64 + schedule.skipped, end / every);
            prop_assert!(schedule.rule.catch_up != CatchUp::All || schedule.skipped == 0);
        }
    }
}
