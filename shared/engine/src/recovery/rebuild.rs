//! Decides what happens to open runs when a shard has been rebuilt from the store and part of its past is unknown.

use stepwell_model::{
    Code, Ending, Failure, HistoryEventKind, JournalEvent, NeedsRelease, Phase, Rebuild, Restore, Run, RunId, Timestamp,
};

use crate::Decider;

impl Decider<'_> {
    /// Prepares the state for a new leader. The result must be committed before the shard does anything else.
    pub fn settle(&mut self) {
        self.settle_rebuild();
        // The journal does not record when a throttled queue next opens, so all queues are checked again.
        self.state.indexes.admission.mark_all_dirty(None);
        self.finish_decision();
    }

    fn settle_rebuild(&mut self) {
        let Some(rebuild) = self.state.rebuild.filter(|rebuild| !rebuild.settled) else { return };
        let cause = if rebuild.restored { "the engine was restored from a backup" } else { "NATS lost its data" };
        let unknown =
            format!("{cause}, and what happened between {} and {} is unknown", rebuild.recorded_until, rebuild.at);
        self.settle_schedules(rebuild, &unknown);
        self.stop_repeating_batches(&unknown);
        let mut open: Vec<RunId> = self.state.runs().filter(|run| run.is_open()).map(|run| run.id).collect();
        open.sort();
        // NATS may have lost its data again before the restore was dealt with.
        let unsettled = self.state.restore.filter(|restore| restore.settled_at.is_none());
        if let Some(restore) = unsettled.or(rebuild.restored.then(Restore::default)) {
            for id in open {
                self.settle_restored(id, restore);
            }
            self.emit(JournalEvent::Restored(Restore { settled_at: Some(self.context.now), ..restore }));
        } else {
            self.settle_after_data_loss(open, rebuild, &unknown);
        }
        // A restore pauses workflows outside any decision, so their runs have not been queued yet.
        for organization in Vec::from_iter(self.state.indexes.organizations.keys().cloned()) {
            self.requeue(&organization, &[]);
        }
        self.emit(JournalEvent::Rebuilt(Rebuild { settled: true, ..rebuild }));
    }

    fn settle_restored(&mut self, id: RunId, restore: Restore) {
        let run = self.run(id);
        let may_have_gone_on = !restore.original_stopped && !self.state.version_of(run).definition.read_only;
        let is_claimed = matches!(run.phase, Phase::Claimed { .. });
        if may_have_gone_on && !run.needs_release() {
            self.append_history(id, [HistoryEventKind::NeedsRelease(NeedsRelease { same_keys: true })]);
        }
        // The run's executor belongs to the original installation, so its requests in flight are unknown here.
        if is_claimed {
            self.append_history(id, [HistoryEventKind::HolderLost]);
        }
    }

    fn settle_after_data_loss(&mut self, open: Vec<RunId>, rebuild: Rebuild, unknown: &str) {
        // All runs are classified before any is ended, because ending a run wakes other runs.
        let mut handed_back = Vec::new();
        let mut doubtful = Vec::new();
        for id in open {
            let run = self.run(id);
            let harmless = self.state.version_of(run).definition.read_only;
            match run.phase {
                Phase::Claimed { .. } if harmless => handed_back.push(id),
                _ if harmless || slept_until(run, rebuild.at) => {}
                _ => doubtful.push(id),
            }
        }
        let message = format!("{unknown}; this run may have changed something in that time");
        let failed = Ending::Failed(Box::new(Failure::new(Code::ProgressUnknown, "ProgressUnknown", message)));
        for id in handed_back {
            self.append_history(id, [HistoryEventKind::ClaimReleased]);
        }
        for id in doubtful {
            self.end(id, failed.clone());
        }
    }
}

/// Returns whether the run waited only for a timer that was not yet due at `time`.
fn slept_until(run: &Run, time: Timestamp) -> bool {
    let only_time = match &run.phase {
        Phase::Delayed(_) => true,
        Phase::Waiting(wait) => !wait.signals && run.state().pending.is_empty(),
        _ => false,
    };
    only_time && run.wakes_at() > Some(time)
}
