//! Schedules, on a clock that the tests move.

mod changes;
mod random;
mod ticks;

use super::*;

const DAY: u64 = 86_400;

fn second(second: u64) -> Timestamp {
    Timestamp(0) + Duration::from_secs(second)
}

fn schedule_action(name: &str, change: ScheduleChange) -> Action {
    Action::Schedule { workflow: "w".into(), name: name.into(), change }
}

impl Core {
    /// Returns a shard whose workflow `w` has one schedule, named `s`, with these fields.
    fn scheduled(fields: &str) -> Self {
        let mut shard = Self::default();
        shard.declare(&format!(r#""triggers": [{{"name": "s", {fields}}}]"#));
        shard
    }

    /// Deploys a new version of `w` with these options.
    fn declare(&mut self, options: &str) {
        let definition = Definition::parse(&format!(r#"{{"name": "w", {options}}}"#)).unwrap();
        self.deploy(vec![Version { definition, ..version("w", &self.journal.len().to_string(), &[]) }]).unwrap();
    }

    pub(super) fn pause_workflow(&mut self, paused: bool) {
        self.act(Action::Workflow { workflow: "w".into(), change: WorkflowChange::SetPaused(paused) }).unwrap();
    }

    fn schedules(&mut self) -> Vec<Schedule> {
        self.send(GetSchedules(ScheduleId { organization: DEFAULT_ORGANIZATION, ..ScheduleId::default() }))
    }

    fn schedule(&mut self) -> Schedule {
        self.schedules().remove(0)
    }

    /// Completes every run that wants an executor.
    fn work(&mut self) {
        let ready = self.state.runs().filter(|run| self.state.wants_executor(run)).map(|run| run.id);
        for id in ready.collect::<Vec<_>>() {
            self.execute(id, &[COMPLETED]);
        }
    }

    /// Advances to `time`, with every timer on time and executors that keep up. An overdue timer fires at once.
    fn live_until(&mut self, time: Timestamp) {
        self.work();
        while let Some(due) = self.state.next_timer().filter(|due| *due <= time) {
            self.now = self.now.max(due);
            let commits = self.journal.len();
            self.tick(Due::Timers);
            assert!(self.journal.len() > commits, "a timer is due, and nothing comes of it");
            self.work();
        }
        self.now = time;
    }

    fn down_until(&mut self, time: Timestamp) {
        self.now = time;
        self.live_until(time);
    }

    /// Loads the state as a new leader does, from a snapshot of the first `stored` commits and the journal after it.
    pub(super) fn fail_over(&mut self, stored: usize) {
        let commits = self.commits();
        let parts =
            [0..stored / 2, stored / 2..stored].map(|stretch| super::changes(&commits, stretch.clone(), stretch.end));
        self.state = super::load(parts.into_iter(), Position::default().plus(stored));
        self.recorded = stored;
        for (index, commit) in commits.into_iter().enumerate().skip(stored) {
            for event in commit.events {
                self.state.apply(event, Position::default().plus(index + 1));
            }
        }
    }

    /// Returns each run that was accepted, with its `run.trigger`.
    fn accepted(&self) -> Vec<(Acceptance, serde_json::Value)> {
        let events = self.commits().into_iter().flat_map(|commit| commit.events);
        let history_events = events.flat_map(|event| {
            if let JournalEvent::Run { events: history_events, .. } = event { history_events } else { vec![] }
        });
        let with_trigger = |history_event: HistoryEvent| {
            let HistoryEventKind::Accepted(acceptance) = history_event.kind else { return None };
            let Some(Value::Inline(json)) = acceptance.source.trigger.clone() else { return None };
            Some((*acceptance, serde_json::from_slice(&json).unwrap()))
        };
        history_events.filter_map(with_trigger).collect()
    }

    /// Returns the seconds at which runs were scheduled, in the order of their starts.
    fn ran(&self) -> Vec<u64> {
        self.accepted().iter().map(|(_, trigger)| scheduled_at(trigger)).collect()
    }
}

fn scheduled_at(trigger: &serde_json::Value) -> u64 {
    trigger["scheduledAt"].as_str().unwrap().parse::<Timestamp>().unwrap().since(Timestamp(0)).as_secs()
}
