//! References, cleanup tasks and deletions in SQLite. New rows reuse the pages that deletions free.

use anyhow::Result;
use rusqlite::{Connection, params};
use stepwell_model::{ChunkId, Cursor, Digest, Name, Position, Run, Timestamp, codec};

use super::{Sqlite, decode};
use crate::retention::{CleanupBatch, Queue, Reference, RetentionChanges, Stripe, Sweepable, without_payload};

pub fn apply_retention_changes(
    connection: &Connection,
    RetentionChanges { references, releases, tasks }: RetentionChanges,
) -> Result<()> {
    let mut put_reference = connection.prepare_cached(
        "INSERT INTO holds VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET generation = excluded.generation,
         sequence = excluded.sequence WHERE (excluded.generation, excluded.sequence) > (generation, sequence)",
    )?;
    let mut release = connection.prepare_cached(
        "DELETE FROM holds WHERE organization = ? AND held = ? AND holder = ? AND (generation, sequence) < (?, ?)",
    )?;
    let execute = |statement: &mut rusqlite::Statement, reference: Reference, Position { generation, sequence }| {
        let Reference { organization, held, holder } = reference;
        statement.execute(params![
            organization.as_str(),
            held.as_bytes(),
            holder.as_bytes(),
            generation,
            sequence as i64
        ])
    };
    for (reference, position) in references {
        execute(&mut put_reference, reference, position)?;
    }
    for (reference, position) in releases {
        execute(&mut release, reference, position.unwrap_or(Position { generation: u32::MAX, sequence: 0 }))?;
    }
    let mut put_cleanup_batch = connection.prepare_cached("INSERT OR IGNORE INTO chores VALUES (?, ?, ?, ?)")?;
    for batch in CleanupBatch::group_tasks(tasks) {
        put_cleanup_batch.execute(params![
            batch.queue as u8,
            batch.at.0,
            batch.id.as_bytes(),
            &codec::encode(&batch)[..]
        ])?;
    }
    Ok(())
}

impl Sqlite {
    /// Calls `write` for each item in one transaction. It starts no transaction if there are no items.
    async fn for_each<T: Send + 'static>(
        &self,
        items: Vec<T>,
        write: fn(&Connection, T) -> Result<usize>,
    ) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        self.transact(move |connection| items.into_iter().try_for_each(|item| write(connection, item).map(drop))).await
    }
}

fn execute(connection: &Connection, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
    Ok(connection.prepare_cached(sql)?.execute(values)?)
}

#[async_trait::async_trait]
impl Sweepable for Sqlite {
    async fn cleanup_batches(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<CleanupBatch>> {
        self.read(move |connection| {
            let mut select = connection
                .prepare_cached("SELECT record FROM chores WHERE queue = ? AND at <= ? ORDER BY at LIMIT ?")?;
            select.query_and_then(params![queue as u8, until.0, limit as i64], decode)?.collect()
        })
        .await
    }

    async fn finish_cleanup_batches(&self, cleanup_batches: Vec<CleanupBatch>) -> Result<()> {
        self.for_each(cleanup_batches, |connection, CleanupBatch { queue, at, id, .. }| {
            let sql = "DELETE FROM chores WHERE queue = ? AND at = ? AND id = ?";
            execute(connection, sql, params![queue as u8, at.0, id.as_bytes()])
        })
        .await
    }

    async fn apply_retention_changes(&self, changes: RetentionChanges) -> Result<()> {
        if changes.references.is_empty() && changes.releases.is_empty() && changes.tasks.is_empty() {
            return Ok(());
        }
        self.transact(move |connection| apply_retention_changes(connection, changes)).await
    }

    async fn are_referenced(&self, targets: Vec<(Name, Digest)>) -> Result<Vec<bool>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached("SELECT 1 FROM holds WHERE organization = ? AND held = ?")?;
            targets.iter().map(|(owner, held)| Ok(select.exists(params![owner.as_str(), held.as_bytes()])?)).collect()
        })
        .await
    }

    async fn delete_payloads(&self, runs: Vec<Run>) -> Result<()> {
        self.for_each(runs, |connection, run| {
            let mut select = connection
                .prepare_cached("SELECT rowid, facts FROM history WHERE run = ? AND (first = 0 OR reach = ?)")?;
            let rewritten = |row: &rusqlite::Row| Ok((row.get(0)?, without_payload(row.get_ref(1)?.as_blob()?)?));
            let pieces: Vec<(i64, _)> =
                select.query_and_then(params![run.id.0.as_bytes(), run.length], rewritten)?.collect::<Result<_>>()?;
            let sql = "UPDATE history SET facts = ? WHERE rowid = ?";
            let update =
                |(row, events): (i64, Option<bytes::Bytes>)| Some(execute(connection, sql, (&events?[..], row)));
            pieces.into_iter().filter_map(update).sum()
        })
        .await
    }

    async fn delete_runs(&self, runs: Vec<Run>) -> Result<()> {
        self.for_each(runs, |connection, run| {
            execute(connection, "DELETE FROM history WHERE run = ?", [run.id.0.as_bytes()])?;
            execute(connection, "DELETE FROM runs WHERE id = ?", [run.id.0.as_bytes()])
        })
        .await
    }

    async fn delete_dead_letters(&self, letters: Vec<(Name, Cursor)>) -> Result<()> {
        self.for_each(letters, |connection, (organization, Cursor { at, id })| {
            let sql = "DELETE FROM dead_letters WHERE organization = ? AND at = ? AND id = ?";
            execute(connection, sql, params![organization.as_str(), at.0, id.0.as_bytes()])
        })
        .await
    }

    async fn delete_kv_entries(&self, kv_entries: Vec<(Digest, Position)>) -> Result<()> {
        self.for_each(kv_entries, |connection, (id, Position { generation, sequence })| {
            let sql = "DELETE FROM cells WHERE id = ? AND (generation, sequence) <= (?, ?)";
            execute(connection, sql, params![id.as_bytes(), generation, sequence as i64])
        })
        .await
    }

    async fn delete_chunks_as_of(&self, chunks: Vec<(ChunkId, Timestamp)>) -> Result<()> {
        self.for_each(chunks, |connection, (chunk, time)| {
            let sql = "DELETE FROM chunks WHERE organization = ? AND blob = ? AND place = ? AND written <= ?";
            execute(connection, sql, params![chunk.organization.as_str(), chunk.blob.as_bytes(), chunk.index, time.0])
        })
        .await
    }

    /// Does nothing, because SQLite's lists are indexes, which lose an entry when its record is deleted.
    async fn prune(&self, _: &Stripe) -> Result<bool> {
        Ok(false)
    }
}
