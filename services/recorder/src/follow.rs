//! Following a shard's journal, many commits to a write.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::Histogram;
use stepwell_bus::journal::{Broken, Journal, Reader, Standing};
use stepwell_bus::persist;
use stepwell_model::query::Progress;
use stepwell_model::{Checkpoint, Commit, Position, Snapshot};
use stepwell_telemetry::seconds_histogram;

use crate::duty::Duty;
use crate::licence::{Licence, RUN_OUT_AFTER};
use crate::snapshots::Writer;
use crate::trim::Trimmer;
use crate::{Recorder, adopt, fold, stored};

/// Most runs begin and end within this, and so are written once. Nobody waits for it: readers cut it short.
const GATHER_TIME: Duration = Duration::from_millis(200);
/// Small enough that even a slow store shows progress every second or so.
const GATHER_BYTES: usize = 1024 * 1024;
const WHILE_LOST: Duration = Duration::from_millis(100);

static WRITE_SECONDS: LazyLock<Histogram> =
    LazyLock::new(|| seconds_histogram("store_write_seconds", "Time of one write to the store"));

pub(crate) async fn run(recorder: &Recorder, duty: &Duty) -> anyhow::Result<()> {
    LazyLock::force(&WRITE_SECONDS);
    let shard = duty.shard;
    let tell = |checkpoint, journal_lost| {
        duty.progress.send_replace(Some(Progress { shard, recorder: recorder.bus.node, checkpoint, journal_lost }));
    };
    // Another recorder may go on, trim and expire runs while this one is frozen or cut off from NATS.
    let is_overtaken = async |checkpoint| stored(|| recorder.store.checkpoint(shard)).await != checkpoint;
    let (sole, mut has_waited) = (recorder.settings.sole, false);
    loop {
        let mut checkpoint = stored(|| recorder.store.checkpoint(shard)).await;
        let journal = Journal::open(&recorder.bus, shard).await;
        let standing = journal.standing(checkpoint.position).await;
        if !matches!(standing, Ok(Standing::Continues { .. })) && is_overtaken(checkpoint).await {
            continue;
        }
        let Standing::Continues { lineage, read, .. } = standing? else {
            if !sole && !std::mem::replace(&mut has_waited, true) {
                tokio::time::sleep(RUN_OUT_AFTER).await;
            } else if !stored(|| adopt::unfinished_write(recorder, shard, checkpoint)).await {
                tell(checkpoint, true);
                tokio::time::sleep(WHILE_LOST).await;
            }
            continue;
        };
        has_waited = false;
        tell(checkpoint, false);
        let mut licence = Licence::new(journal.clone(), sole);
        let mut reader = journal.read_after(read, lineage);
        let mut trimmer = Trimmer::new(read, recorder.settings.journal_keep);
        let broken = loop {
            let (commits, bytes, broken) = gather(&mut reader, duty).await;
            if !commits.is_empty() {
                checkpoint = match write(recorder, duty, &mut licence, commits).await {
                    Err(error) if error.is::<Broken>() => break Broken::Lost,
                    Err(_) if is_overtaken(checkpoint).await => break Broken::Taken,
                    written => written?,
                };
                tell(checkpoint, false);
                let journal = journal.clone();
                trimmer.recorded(checkpoint.position, bytes, move |sequence| async move {
                    persist("trim the journal", || journal.trim(sequence)).await;
                });
            }
            if let Some(broken) = broken {
                break broken;
            }
        };
        match broken {
            Broken::Gap { .. } if is_overtaken(checkpoint).await => {}
            Broken::Gap { .. } => anyhow::bail!("{broken}; the store lacks what it once had, so check its URL"),
            Broken::Unreadable(..) => return Err(broken.into()),
            Broken::Lost | Broken::Taken => tokio::time::sleep(WHILE_LOST).await,
        }
    }
}

/// What was read before the journal broke off is given too.
async fn gather(reader: &mut Reader, duty: &Duty) -> (Vec<(Position, Commit)>, usize, Option<Broken>) {
    let (mut commits, mut bytes) = (Vec::new(), 0);
    let mut enough = std::pin::pin!(async { tokio::time::timeout(GATHER_TIME, duty.hurry.notified()).await });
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
            _ = &mut enough, if !commits.is_empty() => break,
        }
    }
    (commits, bytes, None)
}

async fn write(
    recorder: &Recorder,
    duty: &Duty,
    licence: &mut Licence,
    commits: Vec<(Position, Commit)>,
) -> anyhow::Result<Checkpoint> {
    let (batch, changes) = fold::fold(recorder, duty.shard, commits).await?;
    let (batch, _timer) = (Arc::new(batch), WRITE_SECONDS.start_timer());
    // First, so that it names the runs of a write that is cut short.
    if changes != Snapshot::default() {
        let bytes = stepwell_model::codec::encode(&changes);
        licence.check(batch.checkpoint.position.sequence).await?;
        stored(|| Writer::new(&*recorder.store, duty.shard, batch.checkpoint.position, false).finish(&bytes)).await;
    }
    licence.check(batch.checkpoint.position.sequence).await?;
    stored(|| recorder.store.write(batch.clone())).await;
    recorder.traces.iter().for_each(|traces| traces.export(&batch));
    Ok(batch.checkpoint)
}
