//! The references and cleanup tasks that accompany a write.

use bytes::Bytes;
use stepwell_model::{
    BlobRef, Broadcast, ChunkId, DeadLetter, Digest, HistoryEventKind, JournalEvent, KvEntry, KvValue, LOOK_BACK, Name,
    Position, Program, SNAPSHOTS_OWNER, Snapshot, Timestamp, Usage, VersionUse,
};

use super::references::blobs;
use super::{CleanupTask, Queue, Reference};
use crate::{Batch, RunChange};

/// The references to add and to release, and the cleanup tasks to queue.
#[derive(Clone, Default)]
pub struct RetentionChanges {
    pub(crate) references: Vec<(Reference, Position)>,
    /// The references to release. A release with a position ends only a reference from before that position, because a
    /// workflow version can be added again. A release without a position is permanent.
    pub(crate) releases: Vec<(Reference, Option<Position>)>,
    pub(crate) tasks: Vec<(Queue, Timestamp, CleanupTask)>,
}

fn code_reference(
    organization: &Name,
    workflow: &str,
    version: &str,
    Program::Script(code): Program,
) -> (Reference, BlobRef) {
    (Reference::on_blob(organization, code, Digest::of(&[workflow.as_bytes(), version.as_bytes()])), code)
}

impl RetentionChanges {
    /// Collects the changes for a journal event. These cover the blobs and runs that only a shard's state refers to.
    pub fn add_journal_event(&mut self, event: &JournalEvent, position: Position, at: Timestamp) {
        match event {
            JournalEvent::VersionAdded { organization, version, .. } => {
                let (reference, _) = code_reference(organization, &version.definition.name, &version.id, version.code);
                self.references.push((reference, position));
            }
            JournalEvent::VersionUse(VersionUse { organization, workflow, version, usage: Usage::Dropped(code) }) => {
                let (reference, code) = code_reference(organization, workflow, version, *code);
                self.release(reference, code, Some(position), at);
            }
            JournalEvent::Broadcast(broadcast) => self.add_broadcast(broadcast, position),
            JournalEvent::UnreadSignals(unread) => {
                self.references.push((Reference::of_unread_signals(&unread.organization, unread.run), position));
            }
            JournalEvent::UnreadSignalsSettled { organization, run } => {
                self.releases.push((Reference::of_unread_signals(organization, *run), None));
            }
            _ => {}
        }
    }

    /// Collects the changes for a snapshot that arrives without its journal events.
    pub fn add_snapshot(&mut self, snapshot: &Snapshot, position: Position, at: Timestamp) {
        for event in snapshot.settings() {
            self.add_journal_event(event, position, at);
        }
        for broadcast in snapshot.broadcasts.values() {
            self.add_broadcast(broadcast, position);
        }
    }

    pub(crate) fn of_batch(batch: &Batch) -> Self {
        let mut changes = batch.retention_changes.clone();
        let position = batch.checkpoint.position;
        for change in &batch.runs {
            changes.add_run(change, position);
        }
        for letter in &batch.dead_letters {
            changes.add_dead_letter(letter, position);
        }
        for KvEntry { id, position, value: content, .. } in &batch.kv_entries {
            if let KvValue::State { json: None, .. } = content {
                changes.tasks.push((
                    Queue::Soon,
                    batch.checkpoint.at,
                    CleanupTask::DeleteKvEntry { id: *id, position: *position },
                ));
            }
        }
        changes
    }

    /// Adds tasks to delete the entries that expire, for a store that does not expire them by itself.
    pub(crate) fn with_expiring(mut self, kv_entries: &[KvEntry]) -> Self {
        let task = |kv_entry: &KvEntry| {
            Some((
                Queue::Soon,
                kv_entry.expires?,
                CleanupTask::DeleteKvEntry { id: kv_entry.id, position: kv_entry.position },
            ))
        };
        self.tasks.extend(kv_entries.iter().filter_map(task));
        self
    }

    /// Returns tasks to check new chunks later, because it is possible that nothing ever refers to them.
    pub(crate) fn of_chunks(chunks: &[(ChunkId, Bytes)], written: Timestamp) -> Self {
        let values = chunks.iter().filter(|(chunk, _)| chunk.organization != SNAPSHOTS_OWNER);
        let tasks = values.map(|(chunk, _)| (Queue::Soon, written, CleanupTask::CheckChunk(chunk.clone()))).collect();
        Self { tasks, ..Self::default() }
    }

    pub(super) fn release(&mut self, reference: Reference, blob: BlobRef, position: Option<Position>, at: Timestamp) {
        self.tasks.extend(
            blob.chunks(&reference.organization).map(|chunk| (Queue::Soon, at, CleanupTask::CheckChunk(chunk))),
        );
        self.releases.push((reference, position));
    }

    fn add_run(&mut self, change: &RunChange, position: Position) {
        let RunChange { run, events } = change;
        self.references.extend(
            events
                .iter()
                .flat_map(|event| Reference::of_history_event(run, event))
                .map(|(reference, _)| (reference, position)),
        );
        if change.is_first() {
            if let Some(earlier) = run.inherits_from() {
                self.references.push((Reference::on_run(run, earlier), position));
            }
        } else if let Some(inherits) = &run.parameters().inherits
            && events.iter().any(|event| event.kind == HistoryEventKind::InheritanceCompleted)
        {
            self.releases.push((Reference::on_run(run, inherits.from), None));
        }
        if let Some(at) = run.ended_at() {
            self.tasks.extend([
                (Queue::Payloads, at, CleanupTask::DeletePayload(run.id)),
                (Queue::Runs, at, CleanupTask::DeleteRun(run.id)),
            ]);
        }
    }

    fn add_dead_letter(&mut self, letter: &DeadLetter, position: Position) {
        self.tasks.push((
            Queue::Payloads,
            letter.at,
            CleanupTask::DeleteDeadLetter { organization: letter.organization.clone(), cursor: letter.cursor() },
        ));
        for blob in blobs([&letter.body, &letter.trigger]) {
            let reference = Reference::on_blob(&letter.organization, blob, letter.id.into());
            self.tasks.push((
                Queue::Payloads,
                letter.at,
                CleanupTask::ReleaseReference { reference: reference.clone(), blob },
            ));
            self.references.push((reference, position));
        }
    }

    fn add_broadcast(&mut self, Broadcast { at, organization, body, .. }: &Broadcast, position: Position) {
        for blob in blobs([&body.value]) {
            let reference = Reference::on_blob(organization, blob, Digest::of(&[&at.0.to_le_bytes()]));
            self.tasks.push((
                Queue::Soon,
                *at + LOOK_BACK,
                CleanupTask::ReleaseReference { reference: reference.clone(), blob },
            ));
            self.references.push((reference, position));
        }
    }
}
