//! Every statement of the data path. The tables are described in `schemas/cql`.

use anyhow::Result;
use scylla::statement::prepared::PreparedStatement;

use super::client::Client;

macro_rules! statements {
    ($($name:ident: $text:literal,)*) => {
        pub struct Statements { $(pub $name: PreparedStatement,)* }

        impl Statements {
            pub async fn prepare(client: &Client) -> Result<Self> {
                Ok(Self { $($name: client.prepare($text).await?,)* })
            }
        }
    };
}

statements! {
    put_checkpoint: "INSERT INTO $.checkpoints (shard, record) VALUES (?, ?) USING TIMESTAMP ?",
    checkpoint: "SELECT record FROM $.checkpoints WHERE shard = ?",

    put_piece: "INSERT INTO $.runs (id, reach, first, facts) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
    put_run: "INSERT INTO $.runs (id, reach, first, facts, record) VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?",
    run: "SELECT DISTINCT record FROM $.runs WHERE id = ?",
    pieces: "SELECT first, facts FROM $.runs WHERE id = ? AND reach > ?",

    put_kv_entry: "INSERT INTO $.cells (id, record) VALUES (?, ?) USING TIMESTAMP ? AND TTL ?",
    kv_entry: "SELECT record FROM $.cells WHERE id = ?",
    first_kv_entries: "SELECT record FROM $.cells LIMIT ?",
    next_kv_entries: "SELECT record FROM $.cells WHERE token(id) > token(?) LIMIT ?",

    put_workflow_id: "INSERT INTO $.workflow_ids (organization, workflow_id, at, id) VALUES (?, ?, ?, ?)",
    workflow_ids: "SELECT at, id FROM $.workflow_ids WHERE organization = ? AND workflow_id = ?
                   AND (at, id) < (?, ?) LIMIT ?",

    put_day: "INSERT INTO $.list_days (organization, name, day) VALUES (?, ?, ?)",
    days: "SELECT day FROM $.list_days WHERE organization = ? AND name = ? AND day >= ? AND day <= ?",
    put_stripe: "INSERT INTO $.list_stripes (organization, name, day, bucket, stripe) VALUES (?, ?, ?, ?, ?)",
    stripes: "SELECT bucket, stripe FROM $.list_stripes WHERE organization = ? AND name = ? AND day = ?
              AND bucket >= ? AND bucket <= ?",
    put_entry: "INSERT INTO $.list_entries (organization, name, bucket, stripe, at, id) VALUES (?, ?, ?, ?, ?, ?)",
    entries: "SELECT at, id FROM $.list_entries WHERE organization = ? AND name = ? AND bucket = ? AND stripe = ?
              AND (at, id) < (?, ?) LIMIT ?",

    put_letter: "INSERT INTO $.dead_letters (organization, at, id, record) VALUES (?, ?, ?, ?)",
    letter: "SELECT record FROM $.dead_letters WHERE organization = ? AND at = ? AND id = ?",

    put_chunk: "INSERT INTO $.chunks (organization, digest, place, bytes) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
    chunk: "SELECT bytes FROM $.chunks WHERE organization = ? AND digest = ? AND place = ?",
    delete_chunk: "DELETE FROM $.chunks WHERE organization = ? AND digest = ? AND place = ?",

    put_snapshot: "INSERT INTO $.snapshots (shard, position, whole, record) VALUES (?, ?, ?, ?)",
    snapshots: "SELECT record FROM $.snapshots WHERE shard = ?",
    delete_snapshots: "DELETE FROM $.snapshots WHERE shard = ? AND position < ?",

    put_reference: "INSERT INTO $.holds (organization, held, holder) VALUES (?, ?, ?) USING TIMESTAMP ?",
    holder: "SELECT holder FROM $.holds WHERE organization = ? AND held = ? LIMIT 1",
    delete_reference: "DELETE FROM $.holds USING TIMESTAMP ? WHERE organization = ? AND held = ? AND holder = ?",

    put_cleanup_batch: "INSERT INTO $.chores (queue, minute, at, id, record) VALUES (?, ?, ?, ?, ?)",
    cleanup_batches: "SELECT record FROM $.chores WHERE queue = ? AND minute = ? AND at <= ? LIMIT ?",
    delete_cleanup_batch: "DELETE FROM $.chores WHERE queue = ? AND minute = ? AND at = ? AND id = ?",
    put_minute: "INSERT INTO $.chore_minutes (queue, minute) VALUES (?, ?)",
    minutes: "SELECT minute FROM $.chore_minutes WHERE queue = ? AND minute <= ?",
    delete_minutes: "DELETE FROM $.chore_minutes USING TIMESTAMP ? WHERE queue = ? AND minute <= ?",

    all_pieces: "SELECT reach, first, facts FROM $.runs WHERE id = ?",
    delete_run: "DELETE FROM $.runs WHERE id = ?",
    delete_workflow_id: "DELETE FROM $.workflow_ids WHERE organization = ? AND workflow_id = ? AND at = ? AND id = ?",
    delete_letter: "DELETE FROM $.dead_letters WHERE organization = ? AND at = ? AND id = ?",
    delete_kv_entry: "DELETE FROM $.cells USING TIMESTAMP ? WHERE id = ?",
    delete_chunk_as_of: "DELETE FROM $.chunks USING TIMESTAMP ? WHERE organization = ? AND digest = ? AND place = ?",

    all_entries: "SELECT at, id FROM $.list_entries WHERE organization = ? AND name = ? AND bucket = ? AND stripe = ?",
    delete_entry: "DELETE FROM $.list_entries WHERE organization = ? AND name = ? AND bucket = ? AND stripe = ?
                   AND at = ? AND id = ?",
    delete_entries: "DELETE FROM $.list_entries WHERE organization = ? AND name = ? AND bucket = ? AND stripe = ?",
    delete_stripe: "DELETE FROM $.list_stripes WHERE organization = ? AND name = ? AND day = ? AND bucket = ?
                    AND stripe = ?",
    delete_day: "DELETE FROM $.list_days USING TIMESTAMP ? WHERE organization = ? AND name = ? AND day = ?",
}
