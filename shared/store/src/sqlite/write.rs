//! The writes to SQLite. Each function runs inside its caller's transaction.

use anyhow::Result;
use bytes::Bytes;
use rusqlite::{Connection, params};
use stepwell_model::{ChunkId, Position, Shard, SnapshotRef, Timestamp, codec, label};

use super::sweep::apply_retention_changes;
use crate::{Batch, RetentionChanges};

pub fn batch(connection: &Connection, batch: &Batch) -> Result<()> {
    let Position { generation, sequence } = batch.checkpoint.position;
    // A late write has nothing new, and could bring back records that have expired since.
    let mut later =
        connection.prepare_cached("SELECT 1 FROM checkpoints WHERE shard = ? AND (generation, sequence) > (?, ?)")?;
    if later.exists(params![batch.shard, generation, sequence as i64])? {
        return Ok(());
    }
    apply_retention_changes(connection, RetentionChanges::of_batch(batch).with_expiring(&batch.kv_entries))?;
    let mut put_run = connection.prepare_cached(
        "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
         status = excluded.status, state = excluded.state, error_code = excluded.error_code, length = excluded.length,
         record = excluded.record, unknown_effects = excluded.unknown_effects WHERE excluded.length > length",
    )?;
    let mut put_events = connection.prepare_cached("INSERT OR IGNORE INTO history VALUES (?, ?, ?, ?)")?;
    for change in &batch.runs {
        let run = &change.run;
        let id = run.id.0.as_bytes();
        put_run.execute(params![
            id,
            run.organization.as_str(),
            run.started_at.0,
            run.workflow.as_str(),
            run.version.as_str(),
            run.workflow_id,
            run.parameters().parent.map(|parent| *parent.0.as_bytes()),
            label(run.origin),
            label(run.status()),
            label(run.status().group()),
            run.error().map(|error| label(error.code)),
            run.is_test(),
            run.length,
            &codec::encode(run)[..],
            run.has_unknown_effects(),
        ])?;
        for (indexes, events) in change.pieces() {
            put_events.execute(params![id, indexes.end, indexes.start, &codec::encode(events)[..]])?;
        }
    }
    let mut put_kv_entry = connection.prepare_cached(
        "INSERT INTO cells VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
         generation = excluded.generation, sequence = excluded.sequence, expires = excluded.expires,
         record = excluded.record WHERE (excluded.generation, excluded.sequence) > (generation, sequence)",
    )?;
    for kv_entry in &batch.kv_entries {
        let Position { generation, sequence } = kv_entry.position;
        let expires = kv_entry.expires.map(|at| at.0);
        put_kv_entry.execute(params![
            kv_entry.id.as_bytes(),
            generation,
            sequence as i64,
            expires,
            &codec::encode(kv_entry)[..]
        ])?;
    }
    let mut put_letter = connection.prepare_cached("INSERT OR REPLACE INTO dead_letters VALUES (?, ?, ?, ?)")?;
    for letter in &batch.dead_letters {
        let record = codec::encode(letter);
        put_letter.execute(params![letter.organization.as_str(), letter.at.0, letter.id.0.as_bytes(), &record[..]])?;
    }
    let mut put_checkpoint = connection.prepare_cached("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?)")?;
    put_checkpoint.execute(params![batch.shard, generation, sequence as i64, batch.checkpoint.at.0])?;
    Ok(())
}

pub fn chunks(connection: &Connection, chunks: &[(ChunkId, Bytes)]) -> Result<()> {
    let now = Timestamp::now();
    apply_retention_changes(connection, RetentionChanges::of_chunks(chunks, now))?;
    let mut put = connection.prepare_cached(
        "INSERT INTO chunks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET written = max(written, excluded.written)",
    )?;
    for (chunk, bytes) in chunks {
        put.execute(params![chunk.organization.as_str(), chunk.blob.as_bytes(), chunk.index, now.0, &bytes[..]])?;
    }
    Ok(())
}

pub fn delete_chunks(connection: &Connection, chunks: &[ChunkId]) -> Result<()> {
    let mut delete =
        connection.prepare_cached("DELETE FROM chunks WHERE organization = ? AND blob = ? AND place = ?")?;
    for chunk in chunks {
        delete.execute(params![chunk.organization.as_str(), chunk.blob.as_bytes(), chunk.index])?;
    }
    Ok(())
}

pub fn snapshot(connection: &Connection, shard: Shard, snapshot: &SnapshotRef) -> Result<()> {
    let mut put = connection.prepare_cached("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)")?;
    let Position { generation, sequence } = snapshot.position;
    put.execute(params![shard, generation, sequence as i64, snapshot.whole, &codec::encode(snapshot)[..]])?;
    Ok(())
}

pub fn delete_snapshots_before(connection: &Connection, shard: Shard, position: Position) -> Result<()> {
    let mut delete =
        connection.prepare_cached("DELETE FROM snapshots WHERE shard = ? AND (generation, sequence) < (?, ?)")?;
    delete.execute(params![shard, position.generation, position.sequence as i64])?;
    Ok(())
}
