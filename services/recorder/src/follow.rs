//! Follows a shard's journal, and stores many commits with each write.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::Histogram;
use stepwell_bus::journal::{Journal, JournalContinuity, JournalError, Reader};
use stepwell_bus::retry_forever;
use stepwell_model::messages::Progress;
use stepwell_model::{Checkpoint, Commit, Position, Snapshot};
use stepwell_telemetry::seconds_histogram;

use crate::assignment::ShardAssignment;
use crate::lease::{LEASE_EXPIRY_WAIT, Lease};
use crate::snapshots::Writer;
use crate::trim::Trimmer;
use crate::{Recorder, adopt, fold, retry_store};

/// How long commits are collected for one write. Most runs start and end within this time, and so are written only
/// once. It delays no reader, because a waiting reader ends the collection early.
const GATHER_TIME: Duration = Duration::from_millis(200);
/// The size at which a write starts. It is small enough that even a slow store shows progress about every second.
const GATHER_BYTES: usize = 1024 * 1024;
const LOST_JOURNAL_RETRY_DELAY: Duration = Duration::from_millis(100);

static WRITE_SECONDS: LazyLock<Histogram> =
    LazyLock::new(|| seconds_histogram("store_write_seconds", "Time of one write to the store"));

pub(crate) async fn run(recorder: &Recorder, assignment: &ShardAssignment) -> anyhow::Result<()> {
    LazyLock::force(&WRITE_SECONDS);
    let shard = assignment.shard;
    let publish_progress = |checkpoint, journal_lost| {
        assignment.progress.send_replace(Some(Progress {
            shard,
            recorder: recorder.bus.node,
            checkpoint,
            journal_lost,
        }));
    };
    // Another recorder may advance the checkpoint, trim the journal and expire runs while this recorder is frozen or
    // cut off from NATS.
    let is_overtaken = async |checkpoint| retry_store(|| recorder.store.checkpoint(shard)).await != checkpoint;
    let sole = recorder.settings.sole;
    let mut has_waited = false;
    loop {
        let mut checkpoint = retry_store(|| recorder.store.checkpoint(shard)).await;
        let journal = Journal::open(&recorder.bus, shard).await;
        let continuity = journal.continuity(checkpoint.position).await;
        if !matches!(continuity, Ok(JournalContinuity::Continues { .. })) && is_overtaken(checkpoint).await {
            continue;
        }
        let JournalContinuity::Continues { origin, read, .. } = continuity? else {
            if !sole && !has_waited {
                has_waited = true;
                tokio::time::sleep(LEASE_EXPIRY_WAIT).await;
            } else if !retry_store(|| adopt::unfinished_write(recorder, shard, checkpoint)).await {
                publish_progress(checkpoint, true);
                tokio::time::sleep(LOST_JOURNAL_RETRY_DELAY).await;
            }
            continue;
        };
        has_waited = false;
        publish_progress(checkpoint, false);
        let mut lease = Lease::new(journal.clone(), sole);
        let mut reader = journal.read_after(read, origin);
        let mut trimmer = Trimmer::new(read, recorder.settings.journal_keep);
        let broken = loop {
            let (commits, bytes, broken) = gather(&mut reader, assignment).await;
            if !commits.is_empty() {
                checkpoint = match write(recorder, assignment, &mut lease, commits).await {
                    Err(error) if error.is::<JournalError>() => break JournalError::Lost,
                    Err(_) if is_overtaken(checkpoint).await => break JournalError::Taken,
                    written => written?,
                };
                publish_progress(checkpoint, false);
                let journal = journal.clone();
                trimmer.recorded(checkpoint.position, bytes, move |sequence| async move {
                    retry_forever("trim the journal", || journal.trim(sequence)).await;
                });
            }
            if let Some(broken) = broken {
                break broken;
            }
        };
        match broken {
            JournalError::Gap { .. } if is_overtaken(checkpoint).await => {}
            JournalError::Gap { .. } => anyhow::bail!("{broken}; the store lacks what it once had, so check its URL"),
            JournalError::Unreadable { .. } => return Err(broken.into()),
            JournalError::Lost | JournalError::Taken => tokio::time::sleep(LOST_JOURNAL_RETRY_DELAY).await,
        }
    }
}

/// Reads the commits for one write. Returns the commits, their size in bytes, and the error if the journal broke off.
/// Commits that were read before the error are returned too.
async fn gather(
    reader: &mut Reader,
    assignment: &ShardAssignment,
) -> (Vec<(Position, Commit)>, usize, Option<JournalError>) {
    let mut commits = Vec::new();
    let mut bytes = 0;
    let mut deadline =
        std::pin::pin!(async { tokio::time::timeout(GATHER_TIME, assignment.reader_waiting.notified()).await });
    while bytes < GATHER_BYTES || commits.is_empty() {
        tokio::select! {
            biased;
            record = reader.next() => match record {
                Ok(record) => {
                    bytes += record.bytes;
                    commits.extend(record.commit.map(|commit| (record.position, commit)));
                }
                Err(broken) => return (commits, bytes, Some(broken)),
            },
            _ = &mut deadline, if !commits.is_empty() => break,
        }
    }
    (commits, bytes, None)
}

async fn write(
    recorder: &Recorder,
    assignment: &ShardAssignment,
    lease: &mut Lease,
    commits: Vec<(Position, Commit)>,
) -> anyhow::Result<Checkpoint> {
    let (batch, changes) = fold::fold(recorder, assignment.shard, commits).await?;
    let batch = Arc::new(batch);
    let _timer = WRITE_SECONDS.start_timer();
    // The snapshot is written first, so that it lists the affected runs if the write is interrupted.
    if changes != Snapshot::default() {
        let bytes = stepwell_model::codec::encode(&changes);
        lease.check(batch.checkpoint.position.sequence).await?;
        retry_store(|| {
            Writer::new(&*recorder.store, assignment.shard, batch.checkpoint.position, false).finish(&bytes)
        })
        .await;
    }
    lease.check(batch.checkpoint.position.sequence).await?;
    retry_store(|| recorder.store.write(batch.clone())).await;
    if let Some(traces) = &recorder.traces {
        traces.export(&batch);
    }
    Ok(batch.checkpoint)
}
