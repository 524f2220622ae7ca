//! Values too large for a message. Their chunks are synced to the BLOBS stream, from where the recorder moves them to
//! the store.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::stream::{Config, DirectGetErrorKind};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_model::query::ReadChunk;
use stepwell_model::{BlobRef, ChunkId, Digest, INLINE_BYTES_MAX, Name, Value};

use crate::subjects::{BLOBS, BLOBS_STREAM};
use crate::{Bus, persist, pull, records};

/// Past this backlog, writers wait for the recorder.
const BYTES_MAX: i64 = 1 << 30;
const CHUNKS_AT_ONCE: usize = 4;
/// Many readers at once could otherwise ask for more than NATS lets a connection fall behind.
static TRANSFERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(32);

pub async fn create(bus: &Bus) -> anyhow::Result<PullConsumer> {
    let config = Config {
        name: BLOBS_STREAM.to_owned(),
        subjects: vec![format!("{BLOBS}.>")],
        max_bytes: BYTES_MAX,
        allow_direct: true,
        ..Default::default()
    };
    Ok(pull::create(bus, config, "recorder", Duration::from_secs(10)).await?.1)
}

fn subject(chunk: &ChunkId) -> String {
    format!("{BLOBS}.{}.{}.{}", chunk.organization, chunk.blob, chunk.index)
}

pub fn chunk_of(subject: &str) -> Option<ChunkId> {
    let mut tokens = subject.strip_prefix(BLOBS)?.split('.').skip(1);
    let (organization, blob, index) = (tokens.next()?, tokens.next()?, tokens.next()?);
    Some(ChunkId { organization: organization.into(), blob: blob.parse().ok()?, index: index.parse().ok()? })
}

/// Returns once all of it is synced. The same `id` must always mean the same bytes.
pub async fn put(bus: &Bus, organization: &Name, id: Digest, bytes: Bytes) -> BlobRef {
    let blob = BlobRef { id, bytes: bytes.len() as u64 };
    let put_chunk = async |index: u32| {
        let start = index as usize * BlobRef::CHUNK_BYTES;
        let chunk = bytes.slice(start..bytes.len().min(start + BlobRef::CHUNK_BYTES));
        let subject = subject(&ChunkId { organization: organization.clone(), blob: id, index });
        let _transfer = TRANSFERS.acquire().await;
        persist("store a large value", || async { bus.jetstream.publish(subject.clone(), chunk.clone()).await?.await })
            .await;
    };
    stream::iter(0..blob.chunks()).for_each_concurrent(CHUNKS_AT_ONCE, put_chunk).await;
    blob
}

/// Makes `value` a reference if it is too large to travel in a message.
pub async fn offload(bus: &Bus, organization: &Name, value: &mut Value) {
    if value.inline_bytes() > INLINE_BYTES_MAX {
        refer(bus, organization, value).await;
    }
}

pub async fn refer(bus: &Bus, organization: &Name, value: &mut Value) {
    if let Value::Inline(bytes) = value {
        *value = Value::Blob(Box::pin(put(bus, organization, Digest::random(), bytes.clone())).await);
    }
}

pub async fn get(bus: &Bus, organization: &Name, blob: BlobRef) -> anyhow::Result<Bytes> {
    let chunks = (0..blob.chunks()).map(|index| ChunkId { organization: organization.clone(), blob: blob.id, index });
    let mut chunks = stream::iter(chunks).map(|chunk| get_chunk(bus, chunk)).buffered(CHUNKS_AT_ONCE).boxed();
    let mut bytes = Vec::with_capacity(blob.bytes as usize);
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    anyhow::ensure!(bytes.len() as u64 == blob.bytes, "value {} has {} of {} bytes", blob.id, bytes.len(), blob.bytes);
    Ok(bytes.into())
}

/// A chunk leaves the stream only after it is in the store, so looking in this order cannot miss it.
async fn get_chunk(bus: &Bus, chunk: ChunkId) -> anyhow::Result<Bytes> {
    let _transfer = TRANSFERS.acquire().await;
    let stream = bus.jetstream.get_stream_no_info(BLOBS_STREAM).await?;
    match stream.direct_get_last_for_subject(subject(&chunk)).await {
        Ok(message) => Ok(message.payload),
        Err(error) if error.kind() == DirectGetErrorKind::NotFound => {
            let blob = chunk.blob;
            records::ask(bus, ReadChunk(chunk)).await?.with_context(|| format!("the store lacks the value {blob}"))
        }
        Err(error) => Err(error.into()),
    }
}
