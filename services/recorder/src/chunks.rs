//! Moves the chunks of large values from NATS to the store.

use async_nats::jetstream::AckKind;
use futures_util::StreamExt;
use stepwell_bus::nats::Delivery;
use stepwell_bus::{Backoff, blobs};

use crate::{Recorder, retry_store};

const CHUNKS_PER_WRITE: usize = 32;

pub(crate) async fn run(recorder: &Recorder) -> anyhow::Result<()> {
    let mut backoff = Backoff::new("move large values to the store");
    loop {
        let Err(error) = move_chunks(recorder).await;
        backoff.pause(error).await;
    }
}

async fn move_chunks(recorder: &Recorder) -> anyhow::Result<std::convert::Infallible> {
    let consumer = blobs::create(&recorder.bus).await?;
    loop {
        let mut batches = consumer.pull(CHUNKS_PER_WRITE).await?.ready_chunks(CHUNKS_PER_WRITE);
        while let Some(messages) = batches.next().await {
            let messages = messages.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
            let chunks = messages.iter().filter_map(|Delivery { message, .. }| {
                Some((blobs::chunk_of(&message.subject)?, message.payload.clone()))
            });
            let chunks: Vec<_> = chunks.collect();
            retry_store(|| recorder.store.write_chunks(chunks.clone())).await;
            for Delivery { reply, .. } in messages {
                recorder.bus.nats.acknowledge(reply, AckKind::Ack).await?;
            }
        }
    }
}
