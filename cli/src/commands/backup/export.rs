//! Writes a backup of a running engine. Each shard is saved as it was at one checkpoint after the backup started.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_bus::link::{Link, Links};
use stepwell_bus::{Bus, blobs, records, snapshots, triggers};
use stepwell_model::messages::{
    GetLimits, GetOrganizations, ListDeadLetters, ListKvEntries, ListRuns, ListSnapshots, Listing, ReadRun,
};
use stepwell_model::{
    BlobRef, Checkpoint, HistoryEvent, JournalEvent, KvValue, LOOK_BACK, Name, Program, Run, RunFilter, RunId,
    Snapshot, Timestamp, Value,
};

use super::archive::{Entry, Writer};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(15);
const HISTORIES_AT_ONCE: usize = 32;

struct Export<'a> {
    bus: &'a Bus,
    writer: Writer,
    blobs: HashSet<(Name, BlobRef)>,
    runs: HashSet<RunId>,
    /// The runs from which other runs have yet to inherit results. They are tracked here because an expired run appears
    /// in no list.
    inherited_from: Vec<RunId>,
    /// The number of blobs that are referenced but that the engine has lost.
    lost: usize,
}

/// Writes a backup to `path`. Returns the number of runs, and the number of referenced values that the engine has lost.
pub async fn export(bus: &Bus, path: &Path) -> anyhow::Result<(usize, usize)> {
    let links = Links::new(bus);
    let directory = async { tokio::try_join!(links.to(0).send(GetLimits), links.to(0).send(GetOrganizations)) };
    let (limits, organizations) =
        tokio::time::timeout(SCHEDULER_TIMEOUT, directory).await.context("no scheduler answers")??;
    let mut export = Export {
        bus,
        writer: Writer::create(path)?,
        blobs: HashSet::new(),
        runs: HashSet::new(),
        inherited_from: Vec::new(),
        lost: 0,
    };
    let shards_in_use = organizations.iter().map(|organization| organization.shard + 1).max().unwrap_or(1);
    for shard in 0..limits.shards.max(shards_in_use) {
        let on_shard = organizations.iter().filter(|organization| organization.shard == shard);
        export.shard(&links.to(shard), on_shard.map(|organization| organization.name.clone()).collect()).await?;
    }
    export.kv_entries().await?;
    export.writer.finish(path)?;
    Ok((export.runs.len(), export.lost))
}

impl Export<'_> {
    async fn shard(&mut self, link: &Link, organizations: Vec<Name>) -> anyhow::Result<()> {
        let shard = link.shard();
        let (checkpoint, snapshot) =
            self.await_recorded(link, &organizations).await.with_context(|| format!("cannot back up shard {shard}"))?;
        for event in snapshot.settings() {
            if let JournalEvent::VersionAdded { organization, version, .. } = event {
                let Program::Script(code) = version.code;
                self.value(organization, &Value::Blob(code)).await?;
            }
        }
        for broadcast in snapshot.broadcasts.values().filter(|broadcast| broadcast.at + LOOK_BACK >= checkpoint.at) {
            self.value(&broadcast.organization, &broadcast.body.value).await?;
        }
        for organization in organizations {
            let listing = Listing { organization, limit: 1000, cursor: None, fresh_to: (shard, checkpoint.position) };
            self.runs(link, listing.clone(), checkpoint, &snapshot).await?;
            self.dead_letters(listing, checkpoint).await?;
        }
        while let Some(id) = self.inherited_from.pop() {
            if !self.runs.contains(&id) {
                let events = records::history(self.bus, link, id, 0, None).await?;
                if let Some(run) = Run::of_history(id, &events).filter(|run| !run.is_open()) {
                    self.run(&run, events).await?;
                }
            }
        }
        self.writer.write(&Entry::Shard { shard, checkpoint, snapshot })
    }

    /// Waits until everything that was accepted so far, including trigger messages, is in the store. Returns the
    /// shard's checkpoint and snapshot at that point.
    async fn await_recorded(&self, link: &Link, organizations: &[Name]) -> anyhow::Result<(Checkpoint, Snapshot)> {
        let start_time = Instant::now();
        let pause = async |what: &str| {
            ensure!(start_time.elapsed() < CATCH_UP_TIMEOUT, "{what}; try again when the engine has caught up");
            tokio::time::sleep(Duration::from_millis(50)).await;
            Ok(())
        };
        for organization in organizations {
            let last = triggers::backlog(self.bus, organization).await?.last_sequence;
            while triggers::backlog(self.bus, organization).await?.oldest.is_some_and(|(sequence, _)| sequence <= last)
            {
                pause("trigger messages are still waiting").await?;
            }
        }
        tokio::time::timeout(SCHEDULER_TIMEOUT, link.send(GetLimits))
            .await
            .context("its scheduler does not answer")??;
        let committed = link.seen();
        loop {
            let (checkpoint, parts) = records::query_recorder(self.bus, ListSnapshots(link.shard())).await?;
            if checkpoint.position >= committed {
                return Ok((checkpoint, snapshots::Reader::new(self.bus, &parts).finish().await?));
            }
            pause("the store is behind").await?;
        }
    }

    async fn runs(
        &mut self,
        link: &Link,
        mut listing: Listing,
        checkpoint: Checkpoint,
        snapshot: &Snapshot,
    ) -> anyhow::Result<()> {
        // Open runs come from the snapshot and not from a list by time, because clock skew could put a run on the wrong
        // side of the checkpoint.
        let open = snapshot.open_runs.values().filter(|run| run.organization == listing.organization);
        self.histories(link, open.map(|run| &**run)).await?;
        let filter =
            RunFilter { until: Some(Timestamp(checkpoint.at.0 + 1)), include_test: Some(true), ..RunFilter::default() };
        loop {
            let page = records::query_recorder(self.bus, ListRuns { listing: listing.clone(), filter: filter.clone() })
                .await?;
            self.histories(
                link,
                page.items.iter().filter(|run| !run.is_open() && !snapshot.open_runs.contains_key(&run.id)),
            )
            .await?;
            let Some(next) = page.next else { return Ok(()) };
            listing.cursor = Some(next);
        }
    }

    async fn histories(&mut self, link: &Link, runs: impl Iterator<Item = &Run>) -> anyhow::Result<()> {
        let bus = self.bus;
        let read = async |run| anyhow::Ok((run, records::history(bus, link, Run::cursor(run).id, 0, None).await?));
        let mut histories = stream::iter(runs).map(read).buffered(HISTORIES_AT_ONCE);
        while let Some((run, mut events)) = histories.try_next().await? {
            if events.len() < run.length as usize {
                let has_expired = !run.is_open() && records::query_recorder(bus, ReadRun(run.id)).await?.is_none();
                ensure!(has_expired, "the store lacks part of run {}", run.id);
                continue;
            }
            events.truncate(run.length as usize);
            self.run(run, events).await?;
        }
        Ok(())
    }

    async fn run(&mut self, run: &Run, events: Vec<HistoryEvent>) -> anyhow::Result<()> {
        for value in events.iter().flat_map(|event| event.kind.values()) {
            self.value(&run.organization, value).await?;
        }
        self.inherited_from.extend(run.inherits_from());
        self.runs.insert(run.id);
        self.writer.write(&Entry::Run { id: run.id, events })
    }

    /// Exports the key-value entries with their current values, because the store has no earlier values. An idempotency
    /// record is left out if it refers to a run that is not in the backup.
    async fn kv_entries(&mut self) -> anyhow::Result<()> {
        let mut after = None;
        loop {
            let kv_entries = records::query_recorder(self.bus, ListKvEntries(after)).await?;
            let Some(last) = kv_entries.last() else { return Ok(()) };
            after = Some(last.id);
            for entry in kv_entries {
                let is_complete = match &entry.value {
                    KvValue::IdempotencyRecord(idempotency_record) => {
                        idempotency_record.runs.iter().all(|run| self.runs.contains(run))
                    }
                    KvValue::State { json, .. } => json.is_some(),
                };
                if is_complete && entry.expires.is_none_or(|at| at > Timestamp::now()) {
                    self.writer.write(&Entry::Cell(entry))?;
                }
            }
        }
    }

    async fn dead_letters(&mut self, mut listing: Listing, checkpoint: Checkpoint) -> anyhow::Result<()> {
        loop {
            let page = records::query_recorder(self.bus, ListDeadLetters(listing.clone())).await?;
            for letter in page.items.into_iter().filter(|letter| letter.at <= checkpoint.at) {
                for value in [&letter.body, &letter.trigger] {
                    self.value(&letter.organization, value).await?;
                }
                self.writer.write(&Entry::DeadLetter(letter))?;
            }
            let Some(next) = page.next else { return Ok(()) };
            listing.cursor = Some(next);
        }
    }

    async fn value(&mut self, organization: &Name, value: &Value) -> anyhow::Result<()> {
        let Value::Blob(blob) = *value else { return Ok(()) };
        if !self.blobs.insert((organization.clone(), blob)) {
            return Ok(());
        }
        match blobs::get(self.bus, organization, blob).await {
            Ok(bytes) => {
                let (_, chunks) = BlobRef::split(blob.id, organization, &bytes);
                chunks.into_iter().try_for_each(|(chunk, bytes)| self.writer.write(&Entry::Chunk { id: chunk, bytes }))
            }
            // A lost blob is only a warning. Otherwise a single loss would make every later backup fail.
            Err(error) if error.is::<blobs::Lost>() => {
                crate::output::marked("warning:", error.to_string());
                self.lost += 1;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
