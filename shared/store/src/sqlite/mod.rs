//! The store of a single machine: one SQLite file with one writer and several readers.

mod list;
mod sweep;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, params};
use stepwell_model::messages::{Finding, Listing};
use stepwell_model::{
    Checkpoint, ChunkId, DeadLetter, Digest, HistoryEvent, KvEntry, Page, Position, Run, RunFilter, RunId, Shard,
    SnapshotRef, Timestamp, codec,
};

use crate::history::HistoryPage;
use crate::{Batch, Store};

/// The file's `user_version` is the number of migrations that have been applied to it.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../../schemas/sqlite/001-records.sql"),
    include_str!("../../../../schemas/sqlite/002-unknown-effects.sql"),
];
/// Each connection has its own cache, so the store does not keep every connection that a burst of reads has opened.
const IDLE_READERS_MAX: usize = 16;

pub struct Sqlite {
    path: Arc<Path>,
    writer: Arc<Mutex<Connection>>,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
}

impl Sqlite {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let path = Arc::<Path>::from(path);
        let (writer, _) = connect_and_migrate(path.clone()).await?;
        Ok(Self { path, writer: Arc::new(Mutex::new(writer)), idle_readers: Arc::default() })
    }

    async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Connection) -> Result<T> + Send + 'static) -> Result<T> {
        let (path, idle) = (self.path.clone(), self.idle_readers.clone());
        stepwell_ambient::blocking(move || {
            let connection = idle.lock().pop();
            let connection = connection.map_or_else(|| connect(&path), Ok)?;
            let result = read(&connection);
            if idle.lock().len() < IDLE_READERS_MAX {
                idle.lock().push(connection);
            }
            result
        })
        .await?
    }

    async fn transact(&self, write: impl FnOnce(&Connection) -> Result<()> + Send + 'static) -> Result<()> {
        let writer = self.writer.clone();
        stepwell_ambient::blocking(move || {
            let mut connection = writer.lock();
            let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            write(&transaction)?;
            Ok(transaction.commit()?)
        })
        .await?
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    // `synchronous` is FULL because large values are removed from NATS as soon as they are stored here. Without
    // `secure_delete`, an expired payload would stay in the file until its page is reused.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8000;
         PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON;",
    )?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

pub async fn migrate(path: PathBuf) -> Result<(u32, u32)> {
    let (_, before) = connect_and_migrate(path.into()).await?;
    Ok((before, MIGRATIONS.len() as u32))
}

async fn connect_and_migrate(path: Arc<Path>) -> Result<(Connection, u32)> {
    let file = path.clone();
    let migrated = stepwell_ambient::blocking(move || apply_migrations(connect(&file)?)).await?;
    migrated.with_context(|| format!("cannot open the store {}", path.display()))
}

/// Applies the missing migrations, and returns the connection with the schema version that the file had before.
fn apply_migrations(mut connection: Connection) -> Result<(Connection, u32)> {
    let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version as usize <= MIGRATIONS.len(), "its schema {version} is from a newer release; upgrade Stepwell");
    for migration in &MIGRATIONS[version as usize..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    transaction.commit()?;
    Ok((connection, version))
}

fn decode<T: serde::de::DeserializeOwned>(row: &Row) -> Result<T> {
    Ok(codec::decode(row.get_ref(0)?.as_blob()?)?)
}

#[async_trait::async_trait]
impl Store for Sqlite {
    async fn checkpoint(&self, shard: Shard) -> Result<Checkpoint> {
        self.read(move |connection| {
            let mut select =
                connection.prepare_cached("SELECT generation, sequence, at FROM checkpoints WHERE shard = ?")?;
            let checkpoint = |row: &Row| {
                let position = Position { generation: row.get(0)?, sequence: row.get::<_, i64>(1)? as u64 };
                Ok(Checkpoint { position, at: Timestamp(row.get(2)?) })
            };
            Ok(select.query_row([shard], checkpoint).optional()?.unwrap_or_default())
        })
        .await
    }

    async fn write(&self, batch: Arc<Batch>) -> Result<()> {
        self.transact(move |connection| write::batch(connection, &batch)).await
    }

    async fn write_chunks(&self, chunks: Vec<(ChunkId, Bytes)>) -> Result<()> {
        self.transact(move |connection| write::chunks(connection, &chunks)).await
    }

    async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached("SELECT record FROM runs WHERE id = ?")?;
            ids.iter().map(|id| select.query_and_then([id.0.as_bytes()], decode)?.next().transpose()).collect()
        })
        .await
    }

    async fn history(&self, run: RunId, from: u32) -> Result<Vec<HistoryEvent>> {
        self.read(move |connection| {
            let mut select = connection
                .prepare_cached("SELECT first, facts FROM history WHERE run = ? AND reach > ? ORDER BY reach, first")?;
            let mut rows = select.query(params![run.0.as_bytes(), from])?;
            let mut page = HistoryPage::new(run, from);
            while !page.is_full()
                && let Some(row) = rows.next()?
            {
                page.add(row.get(0)?, row.get_ref(1)?.as_blob()?)?;
            }
            page.finish()
        })
        .await
    }

    async fn chunk(&self, chunk: ChunkId) -> Result<Option<Bytes>> {
        self.read(move |connection| {
            let mut select = connection
                .prepare_cached("SELECT bytes FROM chunks WHERE organization = ? AND blob = ? AND place = ?")?;
            let key = params![chunk.organization.as_str(), chunk.blob.as_bytes(), chunk.index];
            Ok(select.query_row(key, |row| row.get::<_, Vec<u8>>(0)).optional()?.map(Bytes::from))
        })
        .await
    }

    async fn kv_entries(&self, ids: Vec<Digest>) -> Result<Vec<Option<KvEntry>>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached("SELECT record FROM cells WHERE id = ?")?;
            ids.iter().map(|id| select.query_and_then([id.as_bytes()], decode)?.next().transpose()).collect()
        })
        .await
    }

    async fn list_kv_entries(&self, after: Option<Digest>, limit: usize) -> Result<Vec<KvEntry>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached("SELECT record FROM cells WHERE id > ? ORDER BY id LIMIT ?")?;
            let after = after.as_ref().map_or(&[][..], |id| id.as_bytes());
            select.query_and_then(params![after, limit as i64], decode)?.collect()
        })
        .await
    }

    async fn list_runs(&self, listing: Listing, filter: RunFilter) -> Result<Page<Run>> {
        self.read(move |connection| list::runs(connection, &listing, &filter)).await
    }

    async fn list_dead_letters(&self, listing: Listing) -> Result<Page<DeadLetter>> {
        self.read(move |connection| list::dead_letters(connection, &listing)).await
    }

    async fn delete_chunks(&self, chunks: Vec<ChunkId>) -> Result<()> {
        self.transact(move |connection| write::delete_chunks(connection, &chunks)).await
    }

    async fn add_snapshot(&self, shard: Shard, snapshot: SnapshotRef) -> Result<()> {
        self.transact(move |connection| write::snapshot(connection, shard, &snapshot)).await
    }

    async fn snapshots(&self, shard: Shard) -> Result<Vec<SnapshotRef>> {
        self.read(move |connection| {
            let mut select = connection
                .prepare_cached("SELECT record FROM snapshots WHERE shard = ? ORDER BY generation, sequence, whole")?;
            select.query_and_then([shard], decode)?.collect()
        })
        .await
    }

    async fn delete_snapshots_before(&self, shard: Shard, position: Position) -> Result<()> {
        self.transact(move |connection| write::delete_snapshots_before(connection, shard, position)).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        // Where SQLite cannot have a write-ahead log, it stays in another mode without reporting an error.
        let mode: String =
            self.read(|connection| Ok(connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?)).await?;
        let ok = mode == "wal";
        let message = if ok {
            "SQLite syncs each write to its write-ahead log".into()
        } else {
            format!("SQLite's journal mode is {mode}, not wal; keep the store in a file on a local disk")
        };
        Ok(vec![Finding { ok, message }])
    }
}

#[cfg(test)]
mod tests {
    use stepwell_model::{Code, Ending, Failure, HistoryEventKind, RunFilter};

    use super::*;
    use crate::samples::{accepted, failed, pages, then, time, write_runs};

    #[tokio::test]
    async fn runs_from_the_first_schema_are_found_by_their_unknown_effects() {
        let folder = tempfile::tempdir().unwrap();
        let (newer, older) = (folder.path().join("newer"), folder.path().join("older"));
        let store = crate::open(&format!("sqlite://{}", newer.display())).await.unwrap();
        let unknown =
            HistoryEventKind::Ended(Ending::Failed(Box::new(Failure::new(Code::OutcomeUnknown, "Error", ""))));
        let ended = |number, ending| then(&accepted(number, "w", time(number)).run, vec![ending]);
        let runs = write_runs(&*store, vec![ended(1, unknown), ended(2, failed())]).await;

        let connection = connect(&older).unwrap();
        connection.execute_batch(MIGRATIONS[0]).unwrap();
        connection.pragma_update(None, "user_version", 1).unwrap();
        connection.execute("ATTACH ? AS newer", [newer.to_str()]).unwrap();
        let columns = "SELECT group_concat(name) FROM pragma_table_info('runs', 'main')";
        let columns: String = connection.query_row(columns, [], |row| row.get(0)).unwrap();
        connection.execute(&format!("INSERT INTO main.runs SELECT {columns} FROM newer.runs"), []).unwrap();
        drop(connection);

        let store = crate::open(&format!("sqlite://{}", older.display())).await.unwrap();
        for (has_unknown_effects, run) in [true, false].into_iter().zip(runs) {
            let filter = RunFilter { unknown_effects: Some(has_unknown_effects), ..RunFilter::default() };
            assert_eq!(pages(&*store, 10, &filter).await, [[run]]);
        }
    }
}
