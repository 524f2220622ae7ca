//! Values too large for a message. Their chunks are synced to the BLOBS stream, from where the recorder moves them to
//! the store. Workflows' code also stays in the CODE stream, so that new runs can execute while the store is down.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_model::messages::ReadChunk;
use stepwell_model::{BlobRef, ChunkId, Digest, INLINE_BYTES_MAX, Name, Value};

use crate::nats::{Consumer, MessageSelector};
use crate::subjects::{BLOBS, BLOBS_STREAM, CODE, CODE_STREAM};
use crate::{Bus, pull, records, retry_forever};

/// Past this backlog, writers wait for the recorder.
const BYTES_MAX: i64 = 1 << 30;
const CHUNKS_AT_ONCE: usize = 4;

/// The error for a value that neither NATS nor the store has.
#[derive(Debug, thiserror::Error)]
#[error("the stored value {0} is lost")]
pub struct Lost(Digest);

pub async fn create(bus: &Bus) -> anyhow::Result<Box<dyn Consumer>> {
    let config = Config {
        name: BLOBS_STREAM.to_owned(),
        subjects: vec![format!("{BLOBS}.>")],
        max_bytes: BYTES_MAX,
        allow_direct: true,
        ..Default::default()
    };
    let (_, consumer) = pull::create(bus, config, ("recorder", None), Duration::from_secs(10)).await?;
    // This stream is made last, since only the consumer would notice that NATS has lost its data in between.
    // It is only a cache, so the oldest messages make room.
    let code = Config {
        name: CODE_STREAM.to_owned(),
        subjects: vec![format!("{CODE}.>")],
        max_bytes: BYTES_MAX / 4,
        max_messages_per_subject: 1,
        allow_direct: true,
        num_replicas: bus.replicas,
        ..Default::default()
    };
    bus.nats.stream(code).await?;
    Ok(consumer)
}

fn subject(prefix: &str, chunk: &ChunkId) -> String {
    format!("{prefix}.{}.{}.{}", chunk.organization, chunk.blob, chunk.index)
}

pub fn chunk_of(subject: &str) -> Option<ChunkId> {
    let mut tokens = subject.strip_prefix(BLOBS)?.split('.').skip(1);
    let (organization, blob, index) = (tokens.next()?, tokens.next()?, tokens.next()?);
    Some(ChunkId { organization: organization.into(), blob: blob.parse().ok()?, index: index.parse().ok()? })
}

/// Publishes a value's chunks, and returns once all of them are synced to disk.
async fn put(bus: &Bus, prefix: &str, organization: &Name, id: Digest, bytes: &Bytes) -> BlobRef {
    let (blob, chunks) = BlobRef::split(id, organization, bytes);
    let put_chunk = |(chunk, bytes): (ChunkId, Bytes)| async move {
        let _transfer = bus.transfers.acquire().await;
        let publish = || bus.nats.store(subject(prefix, &chunk).into(), HeaderMap::new(), bytes.clone());
        retry_forever("store a large value", publish).await;
    };
    stream::iter(chunks).for_each_concurrent(CHUNKS_AT_ONCE, put_chunk).await;
    blob
}

pub async fn put_code(bus: &Bus, organization: &Name, bytes: &Bytes) -> BlobRef {
    let id = Digest::of(&[bytes]);
    tokio::join!(put(bus, BLOBS, organization, id, bytes), put(bus, CODE, organization, id, bytes)).0
}

/// Stores `value` as a blob and replaces it with a reference, if it is too large to send in a message.
pub async fn offload(bus: &Bus, organization: &Name, value: &mut Value) {
    if value.inline_bytes() > INLINE_BYTES_MAX {
        store_as_blob(bus, organization, value).await;
    }
}

pub async fn store_as_blob(bus: &Bus, organization: &Name, value: &mut Value) {
    if let Value::Inline(bytes) = value {
        *value = Value::Blob(Box::pin(put(bus, BLOBS, organization, Digest::random(), bytes)).await);
    }
}

pub async fn resolve(bus: &Bus, organization: &Name, value: &Value) -> anyhow::Result<Bytes> {
    match value {
        Value::Inline(bytes) => Ok(bytes.clone()),
        Value::Blob(blob) => Box::pin(get(bus, organization, *blob)).await,
    }
}

/// Turns a [`Lost`] error into `None`.
pub fn unless_lost(read: anyhow::Result<Bytes>) -> anyhow::Result<Option<Bytes>> {
    match read {
        Err(error) if error.is::<Lost>() => Ok(None),
        read => read.map(Some),
    }
}

/// Reads a blob. It fails with [`Lost`] if a retry cannot help.
pub async fn get(bus: &Bus, organization: &Name, blob: BlobRef) -> anyhow::Result<Bytes> {
    assemble(blob, blob.chunks(organization), |chunk| get_chunk(bus, chunk)).await
}

pub async fn get_code(bus: &Bus, organization: &Name, blob: BlobRef) -> anyhow::Result<Bytes> {
    let read = |chunk| async move {
        match in_stream(bus, CODE_STREAM, subject(CODE, &chunk)).await {
            Ok(Some(bytes)) => Ok(bytes),
            _ => get_chunk(bus, chunk).await,
        }
    };
    assemble(blob, blob.chunks(organization), read).await
}

pub async fn assemble<F: Future<Output = anyhow::Result<Bytes>> + Send>(
    blob: BlobRef,
    chunks: impl Iterator<Item = ChunkId> + Send,
    read: impl Fn(ChunkId) -> F + Send,
) -> anyhow::Result<Bytes> {
    let mut chunks = stream::iter(chunks).map(read).buffered(CHUNKS_AT_ONCE).boxed();
    let mut bytes = Vec::with_capacity(blob.bytes as usize);
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    anyhow::ensure!(bytes.len() as u64 == blob.bytes, "value {} has {} of {} bytes", blob.id, bytes.len(), blob.bytes);
    Ok(bytes.into())
}

/// Reads a chunk from the stream, or else from the store. A chunk leaves the stream only after it is in the store, so
/// both reads can miss it only if a replica lags.
async fn get_chunk(bus: &Bus, chunk: ChunkId) -> anyhow::Result<Bytes> {
    for pause in [10, 100, 500, 2000] {
        let transfer = bus.transfers.acquire().await;
        let streamed = in_stream(bus, BLOBS_STREAM, subject(BLOBS, &chunk)).await;
        if let Ok(Some(bytes)) = streamed {
            return Ok(bytes);
        } else if let Some(bytes) = records::query_recorder(bus, ReadChunk(chunk.clone())).await? {
            return Ok(bytes);
        }
        streamed?;
        drop(transfer);
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    match bus.nats.stored(BLOBS_STREAM, MessageSelector::Last(&subject(BLOBS, &chunk))).await? {
        Some(message) => Ok(message.payload),
        None => Ok(records::query_recorder(bus, ReadChunk(chunk.clone())).await?.ok_or(Lost(chunk.blob))?),
    }
}

async fn in_stream(bus: &Bus, stream: &str, subject: String) -> anyhow::Result<Option<Bytes>> {
    Ok(bus.nats.stored(stream, MessageSelector::LastSeen(&subject)).await?.map(|message| message.payload))
}
