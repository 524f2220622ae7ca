//! The holds and chores that go with a write.

use bytes::Bytes;
use stepwell_model::{
    BlobRef, Broadcast, Cell, ChunkId, Content, DeadLetter, Digest, Event, FactKind, LOOK_BACK, Name, Position,
    Program, SNAPSHOTS_OWNER, Snapshot, Timestamp, Usage, VersionUse,
};

use super::holds::blobs;
use super::{Hold, Queue, Task};
use crate::{Batch, RunChange};

#[derive(Clone, Default)]
pub struct Upkeep {
    pub(crate) holds: Vec<(Hold, Position)>,
    /// With a position, it ends only a hold from before that, since a version can come back. Otherwise it is for good.
    pub(crate) releases: Vec<(Hold, Option<Position>)>,
    pub(crate) tasks: Vec<(Queue, Timestamp, Task)>,
}

fn on_code(organization: &Name, workflow: &str, version: &str, Program::Script(code): Program) -> (Hold, BlobRef) {
    (Hold::on_blob(organization, code, Digest::of(&[workflow.as_bytes(), version.as_bytes()])), code)
}

impl Upkeep {
    /// For the blobs and runs that only a shard's state refers to.
    pub fn note(&mut self, event: &Event, position: Position, at: Timestamp) {
        match event {
            Event::VersionAdded { organization, version, .. } => {
                let (hold, _) = on_code(organization, &version.definition.name, &version.id, version.code);
                self.holds.push((hold, position));
            }
            Event::VersionUse(VersionUse { organization, workflow, version, usage: Usage::Dropped(code) }) => {
                let (hold, code) = on_code(organization, workflow, version, *code);
                self.release(hold, code, Some(position), at);
            }
            Event::Broadcast(broadcast) => self.broadcast(broadcast, position),
            Event::Leftovers(it) => self.holds.push((Hold::of_leftovers(&it.organization, it.run), position)),
            Event::LeftoversSettled { organization, run } => {
                self.releases.push((Hold::of_leftovers(organization, *run), None));
            }
            _ => {}
        }
    }

    /// For a snapshot that comes without its events.
    pub fn adopt(&mut self, snapshot: &Snapshot, position: Position, at: Timestamp) {
        snapshot.settings().for_each(|event| self.note(event, position, at));
        snapshot.broadcasts.values().for_each(|broadcast| self.broadcast(broadcast, position));
    }

    pub(crate) fn of_batch(batch: &Batch) -> Self {
        let (mut upkeep, position) = (batch.upkeep.clone(), batch.checkpoint.position);
        batch.runs.iter().for_each(|change| upkeep.run(change, position));
        batch.dead_letters.iter().for_each(|letter| upkeep.letter(letter, position));
        for Cell { id, position, content, .. } in &batch.cells {
            if let Content::State(_, None) = content {
                upkeep.tasks.push((Queue::Soon, batch.checkpoint.at, Task::Cell(*id, *position)));
            }
        }
        upkeep
    }

    /// For a store that does not drop them by itself.
    pub(crate) fn with_expiring(mut self, cells: &[Cell]) -> Self {
        let task = |cell: &Cell| Some((Queue::Soon, cell.expires?, Task::Cell(cell.id, cell.position)));
        self.tasks.extend(cells.iter().filter_map(task));
        self
    }

    /// It may be that nothing ever refers to them.
    pub(crate) fn of_chunks(chunks: &[(ChunkId, Bytes)], written: Timestamp) -> Self {
        let values = chunks.iter().filter(|(chunk, _)| chunk.organization != SNAPSHOTS_OWNER);
        let tasks = values.map(|(chunk, _)| (Queue::Soon, written, Task::Suspect(chunk.clone()))).collect();
        Self { tasks, ..Self::default() }
    }

    pub(super) fn release(&mut self, hold: Hold, blob: BlobRef, position: Option<Position>, at: Timestamp) {
        self.tasks.extend(blob.chunks(&hold.organization).map(|chunk| (Queue::Soon, at, Task::Suspect(chunk))));
        self.releases.push((hold, position));
    }

    fn run(&mut self, change: &RunChange, position: Position) {
        let RunChange { run, facts } = change;
        self.holds.extend(facts.iter().flat_map(|fact| Hold::of_fact(run, fact)).map(|(hold, _)| (hold, position)));
        if change.is_first() {
            self.holds.extend(run.inherits_from().map(|earlier| (Hold::on_run(run, earlier), position)));
        } else if let Some(inherits) = &run.terms().inherits
            && facts.iter().any(|fact| fact.kind == FactKind::Inherited)
        {
            self.releases.push((Hold::on_run(run, inherits.from), None));
        }
        if let Some(at) = run.ended_at() {
            self.tasks.extend([(Queue::Payloads, at, Task::Payload(run.id)), (Queue::Runs, at, Task::Run(run.id))]);
        }
    }

    fn letter(&mut self, letter: &DeadLetter, position: Position) {
        self.tasks.push((Queue::Payloads, letter.at, Task::Letter(letter.organization.clone(), letter.cursor())));
        for blob in blobs([&letter.body, &letter.trigger]) {
            let hold = Hold::on_blob(&letter.organization, blob, letter.id.into());
            self.tasks.push((Queue::Payloads, letter.at, Task::Release(hold.clone(), blob)));
            self.holds.push((hold, position));
        }
    }

    fn broadcast(&mut self, Broadcast { at, organization, body, .. }: &Broadcast, position: Position) {
        for blob in blobs([&body.value]) {
            let hold = Hold::on_blob(organization, blob, Digest::of(&[&at.0.to_le_bytes()]));
            self.tasks.push((Queue::Soon, *at + LOOK_BACK, Task::Release(hold.clone(), blob)));
            self.holds.push((hold, position));
        }
    }
}
