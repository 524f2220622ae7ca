//! Rebuilds every run from the journal as it is written, and checks the invariants that must hold after each commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use stepwell_bus::journal::GenerationOrigin;
use stepwell_bus::nats::StoredMessage;
use stepwell_bus::{blobs, subjects};
use stepwell_model::{
    Acceptance, Commit, Digest, Ending, HistoryEvent, HistoryEventKind, InboxMessage, JournalEvent, Phase, Position,
    Run, RunId, StepEvent, StepId, StepResult, Timestamp, Value,
};

use crate::project::CONCURRENCY_LIMIT;
use crate::world::{World, elapsed};

/// The simulator's own record of what the engine has committed and what callers were told.
#[derive(Default)]
pub struct Audit {
    /// The last commit that the backup contains. It is set once the engine is restored.
    pub backed_up_to: Option<Position>,
    pub runs: BTreeMap<RunId, AuditedRun>,
    pub commits: u64,
    /// What callers were told, and when.
    pub guarantees: Vec<(Duration, Guarantee)>,
    pub organization_limit: Option<usize>,
    pub executors_had_faults: bool,
    pub has_lost_data: bool,
    pub wipes: Vec<Duration>,
    /// The runs that were sent their closing signal after all callers were done.
    pub closed_at_end: BTreeSet<RunId>,
    /// The time intervals whose commits were lost in a wipe, as far as the engine has reported them.
    pub losses: Vec<(Duration, Duration)>,
    /// When each commit that has not been lost was made, in true time and by its scheduler's clock.
    times: BTreeMap<Position, (Duration, Timestamp)>,
    /// The contents of large values. Each value in a simulation fits in one chunk.
    blobs: BTreeMap<Digest, Bytes>,
}

/// One run and its history, as the journal has them.
pub struct AuditedRun {
    pub run: Run,
    pub events: Vec<HistoryEvent>,
    positions: Vec<Position>,
    /// The number of commits that had been made when the run ended.
    pub ended_in: Option<u64>,
    pub input: serde_json::Value,
}

/// Something that a caller was told has succeeded, and that the engine therefore must not lose.
#[derive(Debug)]
pub enum Guarantee {
    Run(RunId),
    /// A run starts with this tag.
    Started(String),
    /// A run starts with this tag, and it was NATS that acknowledged the trigger.
    Triggered(String),
    /// A signal with this body has arrived.
    Signal(String),
    /// An item for the collector was accepted.
    Item {
        tag: String,
        by_nats: bool,
    },
}

impl AuditedRun {
    pub fn acceptance(&self) -> &Acceptance {
        let HistoryEventKind::Accepted(acceptance) = &self.events[0].kind else { unreachable!("a run begins so") };
        acceptance
    }

    /// Returns whether the run follows a plan or is the flow, and so may have side effects.
    pub fn is_planned(&self) -> bool {
        self.input["deeds"].is_array()
    }

    /// Returns the job that the run belongs to, which `workflows/planned.ts` sends with each request.
    pub fn job(&self) -> String {
        let parameters = self.run.parameters();
        match self.input["job"].as_str() {
            Some(job) if parameters.parent.is_some() || self.input["emitted"] == true => job.to_owned(),
            _ => parameters.first_run.unwrap_or(self.run.id).to_string(),
        }
    }

    /// Returns the results of the run's finished steps, including inherited results.
    pub fn finishes(&self) -> impl Iterator<Item = (&StepId, &StepResult)> {
        self.events.iter().filter_map(|event| match event.kind.original() {
            HistoryEventKind::Step { step, event: StepEvent::Finished(finish) } => Some((step, finish)),
            _ => None,
        })
    }
}

impl Audit {
    pub fn add_guarantee(&mut self, guarantee: Guarantee) {
        self.guarantees.push((elapsed(), guarantee));
    }

    pub fn json(&self, value: &Value) -> serde_json::Value {
        let bytes = match value {
            Value::Inline(bytes) => Some(bytes),
            Value::Blob(blob) => self.blobs.get(&blob.id),
        };
        bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
    }

    /// Returns the number that the journal has as a step's result.
    pub fn result(&self, run: RunId, step: &str) -> Option<u64> {
        let (_, finish) = self.runs.get(&run)?.finishes().find(|(id, _)| id.name == step && !id.undo)?;
        self.json(finish.outcome.as_ref().ok()?.as_ref()?).as_u64()
    }

    pub fn open(&self) -> impl Iterator<Item = &AuditedRun> {
        self.runs.values().filter(|audited| audited.run.is_open())
    }

    /// Forgets the commits after the store's checkpoint. When the recorder adopts an interrupted write, the
    /// checkpoint's position advances but its time does not, so the last surviving commit is found by its time.
    fn roll_back(&mut self, checkpoint: Position, recorded_until: Timestamp) {
        let checkpoint = self.backed_up_to.filter(|backup| backup.restored() == checkpoint).unwrap_or(checkpoint);
        let last = self.times.range(..=checkpoint).rfind(|(_, (_, at))| *at == recorded_until);
        let to = last.map_or(checkpoint, |(position, _)| *position);
        self.times.retain(|position, _| *position <= to);
        self.losses.push((self.times.values().next_back().map_or(Duration::ZERO, |(at, _)| *at), elapsed()));
        self.runs.retain(|id, audited| {
            let surviving = audited.positions.partition_point(|position| *position <= to);
            audited.events.truncate(surviving);
            audited.positions.truncate(surviving);
            let Some(run) = Run::of_history(*id, &audited.events) else { return false };
            audited.run = run;
            true
        });
    }

    fn check_limits(&self) -> Result<()> {
        // A child may share the concurrency slot of a run that awaits it.
        let needs_slot =
            |run: &Run| run.claims > 0 && !(run.parameters().parent.is_some() && run.parameters().queue_keys.exempt);
        let started =
            |workflow| self.open().filter(move |audited| audited.run.workflow == workflow && needs_slot(&audited.run));
        ensure!(started("limited").count() <= CONCURRENCY_LIMIT, "a workflow's limit is exceeded");
        ensure!(
            are_distinct(started("keyed").map(|audited| audited.input["key"].as_u64())),
            "a key's limit is exceeded"
        );
        let executing = self.open().filter(|audited| matches!(audited.run.phase, Phase::Claimed { .. })).count();
        ensure!(self.organization_limit.is_none_or(|limit| executing <= limit), "the organization's limit is exceeded");
        let ids = self.open().filter_map(|audited| audited.run.workflow_id.as_ref());
        ensure!(are_distinct(ids), "two open runs have one workflow id");
        Ok(())
    }
}

fn are_distinct<T: Ord>(mut all: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    all.all(|item| seen.insert(item))
}

impl World {
    /// Inspects each message that a stream stores.
    pub fn audit_message(&mut self, stream: &str, message: &StoredMessage) {
        if let Some(chunk) = blobs::chunk_of(&message.subject) {
            self.audit.blobs.insert(chunk.blob, message.payload.clone());
        } else if stream == subjects::journal_stream(0) {
            let result = self.audit_commit(message);
            self.check(result);
        }
    }

    fn audit_commit(&mut self, message: &StoredMessage) -> Result<()> {
        let origin = GenerationOrigin::of(&message.headers).context("a record has no lineage")?;
        let position = Position { sequence: message.sequence, ..origin.start };
        let Commit { at, events } = Commit::decode(&message.payload)?;
        if let Some(JournalEvent::Rebuilt(rebuild)) = events.first()
            && position == origin.start
        {
            let resets = self.audit.runs.values().filter(|audited| audited.run.parameters().original_run.is_some());
            let resets = Vec::from_iter(resets.map(|audited| (audited.run.id, audited.job())));
            self.audit.roll_back(origin.after, rebuild.recorded_until);
            // If NATS loses a reset, the engine reports the lost interval, so a second reset is a person's decision.
            for (id, job) in &resets {
                if !rebuild.restored && !self.audit.runs.contains_key(id) {
                    self.ledger.permit_repeat(job);
                }
            }
        }
        self.audit.commits += 1;
        self.audit.times.insert(position, (elapsed(), at));
        for event in events {
            match event {
                JournalEvent::Run { id, index, events: history_events } => {
                    for (index, history_event) in (index..).zip(history_events) {
                        tracing::debug!(
                            "journal {}: {id} {index} {:.400}",
                            position.sequence,
                            format!("{:?}", history_event.kind)
                        );
                        self.audit_event(id, index, history_event, position).with_context(|| format!("run {id}"))?;
                    }
                }
                other => tracing::debug!("journal {}: {:.200}", position.sequence, format!("{other:?}")),
            }
        }
        self.audit.check_limits()
    }

    fn audit_event(&mut self, id: RunId, index: u32, event: HistoryEvent, position: Position) -> Result<()> {
        match &event.kind {
            HistoryEventKind::Accepted(acceptance) if !self.audit.runs.contains_key(&id) => {
                let run = Run::from_first_event(id, &event).expect("it is accepted");
                let input = self.audit.json(&acceptance.source.input);
                let audited = AuditedRun { run, events: Vec::new(), positions: Vec::new(), ended_in: None, input };
                self.audit.runs.insert(id, audited);
                self.count("run");
                if acceptance.parameters.as_ref().is_some_and(|parameters| parameters.retries > 0) {
                    self.count("workflow retry");
                }
            }
            HistoryEventKind::MessageReceived(message) if **message == InboxMessage::Release => {
                self.count("released");
                self.ledger.permit_repeat(&self.audit.runs[&id].job());
            }
            // A restored run cannot know what the original installation has refunded.
            HistoryEventKind::Ended(Ending::Completed(Some(output))) if !self.audit.has_lost_data => {
                let results = self.audit.json(output);
                for (step, result) in results.as_object().into_iter().flatten() {
                    let is_refunded = result.as_u64().is_some_and(|charge| self.ledger.is_refunded(charge));
                    ensure!(!is_refunded, "it has completed with the result of {step}, which was refunded");
                }
            }
            HistoryEventKind::HolderLost => {
                self.count("holder lost");
                ensure!(self.audit.executors_had_faults, "it was taken from an executor that could be heard");
            }
            HistoryEventKind::Step { event: StepEvent::Finished(finish), .. } => {
                self.count(format!("step {:?}", finish.kind));
                if let Err(error) = &finish.outcome {
                    self.count(format!("error {:?}", error.code));
                }
            }
            _ => {}
        }
        let audited = self.audit.runs.get_mut(&id).context("it has history events but was never accepted")?;
        ensure!(index as usize == audited.events.len(), "event {index} follows {} others", audited.events.len());
        ensure!(audited.run.is_open(), "{:?} comes after its end", event.kind);
        match (&event.kind, &audited.run.phase) {
            (HistoryEventKind::Claimed(_), phase) => ensure!(*phase == Phase::Ready, "it was claimed while {phase:?}"),
            (HistoryEventKind::Step { step, .. }, phase) => {
                ensure!(matches!(phase, Phase::Claimed { .. }), "{} was reported with no claim", step.name);
                ensure!(
                    audited.finishes().all(|(done, _)| done != step),
                    "{} goes on after it has finished",
                    step.name
                );
            }
            _ => {}
        }
        audited.run.apply(&event);
        audited.ended_in = if audited.run.is_open() { None } else { Some(self.audit.commits) };
        audited.events.push(event);
        audited.positions.push(position);
        Ok(())
    }
}
