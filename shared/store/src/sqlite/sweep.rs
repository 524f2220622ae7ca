//! Holds, chores and deletions. New rows reuse the pages that these free.

use anyhow::Result;
use rusqlite::{Connection, params};
use stepwell_model::query::Cursor;
use stepwell_model::{ChunkId, Digest, Name, Position, Run, Timestamp, codec};

use super::{Sqlite, decode};
use crate::retention::{Chore, Hold, Queue, Stripe, Sweepable, Upkeep, without_payload};

pub fn keep_up(connection: &Connection, Upkeep { holds, releases, tasks }: Upkeep) -> Result<()> {
    let mut put_hold = connection.prepare_cached(
        "INSERT INTO holds VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET generation = excluded.generation,
         sequence = excluded.sequence WHERE (excluded.generation, excluded.sequence) > (generation, sequence)",
    )?;
    let mut release = connection.prepare_cached(
        "DELETE FROM holds WHERE organization = ? AND held = ? AND holder = ? AND (generation, sequence) < (?, ?)",
    )?;
    let execute = |statement: &mut rusqlite::Statement, hold: Hold, Position { generation, sequence }| {
        let Hold { organization, held, holder } = hold;
        statement.execute(params![
            organization.as_str(),
            held.as_bytes(),
            holder.as_bytes(),
            generation,
            sequence as i64
        ])
    };
    for (hold, position) in holds {
        execute(&mut put_hold, hold, position)?;
    }
    for (hold, position) in releases {
        execute(&mut release, hold, position.unwrap_or(Position { generation: u32::MAX, sequence: 0 }))?;
    }
    let mut put_chore = connection.prepare_cached("INSERT OR IGNORE INTO chores VALUES (?, ?, ?, ?)")?;
    for chore in Chore::gather(tasks) {
        put_chore.execute(params![chore.queue as u8, chore.at.0, chore.id.as_bytes(), &codec::encode(&chore)[..]])?;
    }
    Ok(())
}

impl Sqlite {
    /// In one transaction, and with none for no items.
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
    async fn chores(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Chore>> {
        self.read(move |connection| {
            let mut select = connection
                .prepare_cached("SELECT record FROM chores WHERE queue = ? AND at <= ? ORDER BY at LIMIT ?")?;
            select.query_and_then(params![queue as u8, until.0, limit as i64], decode)?.collect()
        })
        .await
    }

    async fn finish_chores(&self, chores: Vec<Chore>) -> Result<()> {
        self.for_each(chores, |connection, Chore { queue, at, id, .. }| {
            let sql = "DELETE FROM chores WHERE queue = ? AND at = ? AND id = ?";
            execute(connection, sql, params![queue as u8, at.0, id.as_bytes()])
        })
        .await
    }

    async fn keep_up(&self, upkeep: Upkeep) -> Result<()> {
        if upkeep.holds.is_empty() && upkeep.releases.is_empty() && upkeep.tasks.is_empty() {
            return Ok(());
        }
        self.transact(move |connection| keep_up(connection, upkeep)).await
    }

    async fn are_held(&self, things: Vec<(Name, Digest)>) -> Result<Vec<bool>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached("SELECT 1 FROM holds WHERE organization = ? AND held = ?")?;
            things.iter().map(|(owner, held)| Ok(select.exists(params![owner.as_str(), held.as_bytes()])?)).collect()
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
            let update = |(row, facts): (i64, Option<bytes::Bytes>)| Some(execute(connection, sql, (&facts?[..], row)));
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

    async fn delete_cells(&self, cells: Vec<(Digest, Position)>) -> Result<()> {
        self.for_each(cells, |connection, (id, Position { generation, sequence })| {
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

    /// Its lists are indexes, which lose their entries with the records.
    async fn prune(&self, _: &Stripe) -> Result<bool> {
        Ok(false)
    }
}
