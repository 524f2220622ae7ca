//! An account of every run, kept from the journal as it is written, with the invariants that each commit must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use stepwell_bus::journal::Lineage;
use stepwell_bus::nats::Stored;
use stepwell_bus::{blobs, subjects};
use stepwell_model::{
    Acceptance, Arrival, Commit, Digest, Ending, Event, Fact, FactKind, Finish, Phase, Position, Run, RunId, StepFact,
    StepId, Timestamp, Value,
};

use crate::project::LIMITED_TO;
use crate::world::{World, elapsed};

#[derive(Default)]
pub struct Books {
    /// The last commit that the backup has, once the engine is restored.
    pub backed_up_to: Option<Position>,
    pub runs: BTreeMap<RunId, Book>,
    pub commits: u64,
    /// With when each was made.
    pub promises: Vec<(Duration, Promise)>,
    pub organization_limit: Option<usize>,
    pub executors_were_harmed: bool,
    pub has_lost_data: bool,
    pub wipes: Vec<Duration>,
    /// The runs that were sent their closing signal after all callers were done.
    pub closed_at_last: BTreeSet<RunId>,
    /// The stretches whose commits a wipe has taken, as far as the engine has owned up to them.
    pub losses: Vec<(Duration, Duration)>,
    /// When each commit of the journal's present line was made: in truth, and by its scheduler's clock.
    times: BTreeMap<Position, (Duration, Timestamp)>,
    /// Each value here fits one chunk.
    blobs: BTreeMap<Digest, Bytes>,
}

pub struct Book {
    pub run: Run,
    pub facts: Vec<Fact>,
    positions: Vec<Position>,
    /// Counted in commits.
    pub ended_in: Option<u64>,
    pub input: serde_json::Value,
}

/// What a caller was told.
#[derive(Debug)]
pub enum Promise {
    Run(RunId),
    /// A run begins with this tag.
    Started(String),
    /// The same, told by NATS.
    Triggered(String),
    /// A signal with this body has arrived.
    Signal(String),
    /// An item for the collector was accepted.
    Item {
        tag: String,
        by_nats: bool,
    },
}

impl Book {
    pub fn acceptance(&self) -> &Acceptance {
        let FactKind::Accepted(acceptance) = &self.facts[0].kind else { unreachable!("a run begins so") };
        acceptance
    }

    /// Whether it follows a plan or is the flow, and so may make changes.
    pub fn is_planned(&self) -> bool {
        self.input["deeds"].is_array()
    }

    /// The piece of work that it belongs to, as `workflows/planned.ts` tells the outside world.
    pub fn job(&self) -> String {
        let terms = self.run.terms();
        match self.input["job"].as_str() {
            Some(job) if terms.parent.is_some() || self.input["emitted"] == true => job.to_owned(),
            _ => terms.first_run.unwrap_or(self.run.id).to_string(),
        }
    }

    /// Those that it has inherited too.
    pub fn finishes(&self) -> impl Iterator<Item = (&StepId, &Finish)> {
        self.facts.iter().filter_map(|fact| match fact.kind.unwrapped() {
            FactKind::Step(step, StepFact::Finished(finish)) => Some((step, finish)),
            _ => None,
        })
    }
}

impl Books {
    pub fn promise(&mut self, promise: Promise) {
        self.promises.push((elapsed(), promise));
    }

    pub fn json(&self, value: &Value) -> serde_json::Value {
        let bytes = match value {
            Value::Inline(bytes) => Some(bytes),
            Value::Blob(blob) => self.blobs.get(&blob.id),
        };
        bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
    }

    /// The number that the journal has as a step's result.
    pub fn result(&self, run: RunId, step: &str) -> Option<u64> {
        let (_, finish) = self.runs.get(&run)?.finishes().find(|(id, _)| id.name == step && !id.undo)?;
        self.json(finish.outcome.as_ref().ok()?.as_ref()?).as_u64()
    }

    pub fn open(&self) -> impl Iterator<Item = &Book> {
        self.runs.values().filter(|book| book.run.is_open())
    }

    /// Forgets what came after the store's checkpoint. Past a write that was cut short, its position moves and its time
    /// does not.
    fn roll_back(&mut self, checkpoint: Position, recorded_until: Timestamp) {
        let checkpoint = self.backed_up_to.filter(|backup| backup.restored() == checkpoint).unwrap_or(checkpoint);
        let last = self.times.range(..=checkpoint).rfind(|(_, (_, at))| *at == recorded_until);
        let to = last.map_or(checkpoint, |(position, _)| *position);
        self.times.retain(|position, _| *position <= to);
        self.losses.push((self.times.values().next_back().map_or(Duration::ZERO, |(at, _)| *at), elapsed()));
        self.runs.retain(|id, book| {
            let kept = book.positions.partition_point(|position| *position <= to);
            book.facts.truncate(kept);
            book.positions.truncate(kept);
            Run::of_history(*id, &book.facts).map(|run| book.run = run).is_some()
        });
    }

    fn check_limits(&self) -> Result<()> {
        // A child may share the place of a run that awaits it.
        let needs_place = |run: &Run| run.claims > 0 && !(run.terms().parent.is_some() && run.terms().keys.exempt);
        let begun = |workflow| self.open().filter(move |book| book.run.workflow == workflow && needs_place(&book.run));
        ensure!(begun("limited").count() <= LIMITED_TO, "a workflow's limit is exceeded");
        ensure!(are_distinct(begun("keyed").map(|book| book.input["key"].as_u64())), "a key's limit is exceeded");
        let executing = self.open().filter(|book| matches!(book.run.phase, Phase::Claimed { .. })).count();
        ensure!(self.organization_limit.is_none_or(|limit| executing <= limit), "the organization's limit is exceeded");
        let ids = self.open().filter_map(|book| book.run.workflow_id.as_ref());
        ensure!(are_distinct(ids), "two open runs have one workflow id");
        Ok(())
    }
}

fn are_distinct<T: Ord>(mut all: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    all.all(|item| seen.insert(item))
}

impl World {
    /// Sees each message that a stream takes.
    pub fn audit(&mut self, stream: &str, message: &Stored) {
        if let Some(chunk) = blobs::chunk_of(&message.subject) {
            self.books.blobs.insert(chunk.blob, message.payload.clone());
        } else if stream == subjects::journal_stream(0) {
            let verdict = self.audit_commit(message);
            self.judge(verdict);
        }
    }

    fn audit_commit(&mut self, message: &Stored) -> Result<()> {
        let lineage = Lineage::of(&message.headers).context("a record has no lineage")?;
        let position = Position { sequence: message.sequence, ..lineage.start };
        let Commit { at, events } = Commit::decode(&message.payload)?;
        if let Some(Event::Rebuilt(rebuild)) = events.first().filter(|_| position == lineage.start) {
            let resets = self.books.runs.values().filter(|book| book.run.terms().original_run.is_some());
            let resets = Vec::from_iter(resets.map(|book| (book.run.id, book.job())));
            self.books.roll_back(lineage.after, rebuild.recorded_until);
            // If NATS loses a reset, the engine says that the interval is gone, and it is a person who asks for it again.
            for (_, job) in resets.iter().filter(|(id, _)| !rebuild.restored && !self.books.runs.contains_key(id)) {
                self.ledger.permit_repeat(job);
            }
        }
        self.books.commits += 1;
        self.books.times.insert(position, (elapsed(), at));
        for event in events {
            match event {
                Event::Run { id, index, facts } => (index..).zip(facts).try_for_each(|(index, fact)| {
                    tracing::debug!("journal {}: {id} {index} {:.400}", position.sequence, format!("{:?}", fact.kind));
                    self.audit_fact(id, index, fact, position).with_context(|| format!("run {id}"))
                })?,
                other => tracing::debug!("journal {}: {:.200}", position.sequence, format!("{other:?}")),
            }
        }
        self.books.check_limits()
    }

    fn audit_fact(&mut self, id: RunId, index: u32, fact: Fact, position: Position) -> Result<()> {
        match &fact.kind {
            FactKind::Accepted(acceptance) if !self.books.runs.contains_key(&id) => {
                let (run, input) =
                    (Run::begin(id, &fact).expect("it is accepted"), self.books.json(&acceptance.source.input));
                self.books
                    .runs
                    .insert(id, Book { run, facts: Vec::new(), positions: Vec::new(), ended_in: None, input });
                self.count("run");
                if acceptance.terms.as_ref().is_some_and(|terms| terms.retries > 0) {
                    self.count("workflow retry");
                }
            }
            FactKind::Arrived(arrival) if **arrival == Arrival::Release => {
                self.count("released");
                self.ledger.permit_repeat(&self.books.runs[&id].job());
            }
            // A run that was restored cannot know what the original has refunded.
            FactKind::Ended(Ending::Completed(Some(output))) if !self.books.has_lost_data => {
                let results = self.books.json(output);
                for (step, result) in results.as_object().into_iter().flatten() {
                    let is_refunded = result.as_u64().is_some_and(|charge| self.ledger.is_refunded(charge));
                    ensure!(!is_refunded, "it has completed with the result of {step}, which was refunded");
                }
            }
            FactKind::HolderLost => {
                self.count("holder lost");
                ensure!(self.books.executors_were_harmed, "it was taken from an executor that could be heard");
            }
            FactKind::Step(_, StepFact::Finished(finish)) => {
                self.count(format!("step {:?}", finish.kind));
                finish.outcome.as_ref().err().inspect(|error| self.count(format!("error {:?}", error.code)));
            }
            _ => {}
        }
        let book = self.books.runs.get_mut(&id).context("it has facts but was never accepted")?;
        ensure!(index as usize == book.facts.len(), "fact {index} follows {} others", book.facts.len());
        ensure!(book.run.is_open(), "{:?} comes after its end", fact.kind);
        match (&fact.kind, &book.run.phase) {
            (FactKind::Claimed(_), phase) => ensure!(*phase == Phase::Ready, "it was claimed while {phase:?}"),
            (FactKind::Step(step, _), phase) => {
                ensure!(matches!(phase, Phase::Claimed { .. }), "{} was reported with no claim", step.name);
                ensure!(book.finishes().all(|(done, _)| done != step), "{} goes on after it has finished", step.name);
            }
            _ => {}
        }
        book.run.apply(&fact);
        book.ended_in = (!book.run.is_open()).then_some(self.books.commits);
        book.facts.push(fact);
        book.positions.push(position);
        Ok(())
    }
}
