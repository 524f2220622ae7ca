use super::*;

impl Core {
    fn watching(workflows: &[(&str, &str)]) -> Self {
        let mut shard = Self::new();
        let versions = workflows.iter().map(|(name, rest)| declared(&format!(r#"{{"name": "{name}", {rest}}}"#)));
        shard.deploy(versions.collect()).unwrap();
        shard
    }

    /// Ends every ready run, until none is left. Returns their workflows, sorted by name within each wave.
    fn end_all(&mut self, ending: &HistoryEventKind) -> String {
        let mut waves = Vec::new();
        loop {
            let ready = self.state.runs().filter(|run| self.state.wants_executor(run));
            let wave: std::collections::BTreeSet<_> = ready.map(|run| (run.workflow.clone(), run.id)).collect();
            if wave.is_empty() {
                return waves.join(", ");
            }
            assert!(waves.len() < 10, "they feed themselves: {waves:?}");
            for (_, run) in &wave {
                self.execute(*run, std::slice::from_ref(ending));
            }
            waves.push(wave.iter().map(|(workflow, _)| workflow.as_str()).collect::<Vec<_>>().join(" "));
        }
    }
}

#[test]
fn the_end_of_a_run_starts_each_watcher_once_and_never_in_a_cycle() {
    let watchers = [
        ("any", r#""triggers": [{"error": {}}, {"error": "w"}]"#),
        ("other", r#""triggers": [{"error": {}}]"#),
        ("ping", r#""triggers": [{"runFinished": ["w", "pong"], "if": "input.status == 'completed'"}]"#),
        ("pong", r#""triggers": [{"runFinished": "ping"}]"#),
    ];
    for (ending, expected) in [(COMPLETED, "w, ping, pong"), (failed(Code::StepFailed), "w, any other, other")] {
        let mut shard = Core::watching(&watchers);
        shard.launch("w", "{}");
        assert_eq!(shard.end_all(&ending), expected);
    }
}

#[test]
fn a_cycle_through_a_child_or_an_event_is_cut_too() {
    let child = StepCommand::Child { launch: launch("w", "{}"), key: None, awaited: false, repeats: None };
    for command in [child, StepCommand::emit("e", None).unwrap()] {
        let mut shard = Core::watching(&[("mend", r#""triggers": [{"error": "w"}]"#)]);
        let first = shard.launch("w", "{}");
        shard.execute(first, &[failed(Code::StepFailed)]);
        let mend = shard.state.runs().find(|run| run.is_open()).unwrap().id;
        shard.execute(mend, &[command_issued("again", command), COMPLETED]);
        assert_eq!(shard.end_all(&failed(Code::StepFailed)), "w");
    }
}

#[test]
fn only_the_last_attempt_of_a_production_run_is_an_error() {
    let mut shard = Core::watching(&[("alert", r#""triggers": [{"error": {}}], "concurrency": 1"#)]);
    shard.launch("w", r#"{"test": true}"#);
    let cancelled = shard.launch("w", "{}");
    shard.control(cancelled, Control::Cancel);
    for _ in 0..2 {
        shard.launch("w", r#"{"retry": {"maximumAttempts": 2}}"#);
    }
    assert_eq!(shard.end_all(&failed(Code::StepFailed)), "w w w");
    shard.pass(2);
    // Both runs start at once, because they skip the admission queues.
    assert_eq!(shard.end_all(&failed(Code::StepFailed)), "w w, alert alert");
}
