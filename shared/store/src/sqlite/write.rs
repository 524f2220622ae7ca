//! The writes, each part of a transaction.

use anyhow::Result;
use bytes::Bytes;
use rusqlite::{Connection, params};
use stepwell_model::{ChunkId, codec, label};

use crate::Batch;

pub fn batch(connection: &Connection, batch: &Batch) -> Result<()> {
    let mut put_run = connection.prepare_cached(
        "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
         status = excluded.status, state = excluded.state, error_code = excluded.error_code, record = excluded.record",
    )?;
    let mut put_facts = connection.prepare_cached("INSERT OR REPLACE INTO history VALUES (?, ?, ?)")?;
    let mut put_key = connection.prepare_cached("INSERT OR REPLACE INTO start_keys VALUES (?, ?, ?)")?;
    for change in &batch.runs {
        let (run, id) = (&change.run, change.run.id.0.as_bytes());
        put_run.execute(params![
            id,
            run.organization.as_str(),
            run.started_at.0,
            run.workflow.as_str(),
            run.version.as_str(),
            run.workflow_id,
            label(run.origin),
            label(run.status()),
            label(run.status().group()),
            run.error().map(|error| label(error.code)),
            &codec::encode(run)[..],
        ])?;
        for (first, facts) in change.pieces() {
            put_facts.execute(params![id, first, &codec::encode(facts)[..]])?;
        }
        if let Some(key) = change.start_key() {
            put_key.execute(params![key.as_bytes(), id, run.started_at.0])?;
        }
    }
    let mut put_letter = connection.prepare_cached("INSERT OR REPLACE INTO dead_letters VALUES (?, ?, ?, ?)")?;
    for letter in &batch.dead_letters {
        let record = codec::encode(letter);
        put_letter.execute(params![letter.organization.as_str(), letter.at.0, letter.id.0.as_bytes(), &record[..]])?;
    }
    let mut put_checkpoint = connection.prepare_cached("INSERT OR REPLACE INTO checkpoint VALUES (0, ?, ?)")?;
    put_checkpoint.execute(params![batch.checkpoint.generation, batch.checkpoint.sequence as i64])?;
    Ok(())
}

pub fn chunks(connection: &Connection, chunks: &[(ChunkId, Bytes)]) -> Result<()> {
    let mut put = connection.prepare_cached("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?, ?)")?;
    for (chunk, bytes) in chunks {
        put.execute(params![chunk.organization.as_str(), chunk.blob.as_bytes(), chunk.index, &bytes[..]])?;
    }
    Ok(())
}
