//! Tests of unused versions, and of resets and reruns of expired runs.

use super::*;

const DAY_SECONDS: u64 = 24 * 60 * 60;

impl Core {
    /// Returns whether `v1` still exists, and checks that a scheduler which starts from the store agrees.
    fn retires_after(&mut self, days: u64) -> bool {
        self.pass(days * DAY_SECONDS);
        self.record();
        self.decide(|decider| decider.retire_versions());
        let commits = self.commits();
        let parts = (0..commits.len()).map(|commit| changes(&commits, commit..commit + 1, commits.len()));
        let has_it = |state: &State| state.catalog.version("default", "w", "v1").is_some();
        let had_it = has_it(&self.state);
        self.record();
        self.state = load(parts, Position::default().plus(self.recorded));
        assert_eq!(has_it(&self.state), had_it);
        !had_it
    }

    fn rerun_of_first(&mut self, ended_at: Timestamp) -> Result<ActionResult, Rejection> {
        let first = |event| {
            if let JournalEvent::Run { id, mut events, .. } = event { Some((id, events.remove(0))) } else { None }
        };
        let found = self.commits().into_iter().flat_map(|commit| commit.events).find_map(first);
        let Some((run, HistoryEvent { kind: HistoryEventKind::Accepted(acceptance), .. })) = found else {
            panic!("no run began")
        };
        let memo = Memo::default();
        let version = VersionChoice::default();
        self.act(Action::ResetOrRerun(Box::new(ResetOrRerun {
            run,
            acceptance: *acceptance,
            memo,
            version,
            scope: None,
            ended_at,
            resend: false,
        })))
    }
}

#[test]
fn a_version_goes_when_it_is_not_published_and_its_last_run_has_expired() {
    let mut shard = Core::new();
    assert!(!shard.retires_after(50) && !shard.retires_after(50));
    let first = shard.launch("w", "{}");
    shard.deploy(vec![version("w", "v2", &[])]).unwrap();
    assert!(!shard.retires_after(50) && !shard.retires_after(50));
    shard.execute(first, &[COMPLETED]);
    let ended_at = shard.now;
    assert!(!shard.retires_after(0) && !shard.retires_after(13));

    let second = shard.rerun_of_first(ended_at).unwrap().idempotency_record.runs[0];
    shard.execute(second, &[COMPLETED]);
    assert!(!shard.retires_after(0) && !shard.retires_after(34));
    assert!(shard.retires_after(1));

    assert_eq!(refusal(shard.rerun_of_first(ended_at)), Some(Code::PayloadExpired));
    assert_eq!(refusal(shard.rerun_of_first(shard.now)), Some(Code::RunNotFound));
    shard.deploy(vec![version("w", "v1", &[])]).unwrap();
    assert!(!shard.retires_after(50));
}
