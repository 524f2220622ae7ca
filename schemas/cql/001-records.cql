-- Every statement can be repeated, because a migration may be cut short or run twice at once.
-- A dollar sign stands for the keyspace.
-- Columns named `record` and `facts` are in the binary form of stepwell_model::codec. Times are microseconds since
-- 1970. Ids are blobs, which sort as Stepwell sorts them. A position is generation << 40 | sequence.

-- How much of each shard's journal is in the other tables. The write timestamp is the position.
CREATE TABLE IF NOT EXISTS $.checkpoints (
    shard bigint PRIMARY KEY,
    record blob
);

-- A row has the facts from the place `first` to just before `reach`, which is also its write timestamp. So the record
-- of the longest history wins. Rows may overlap.
CREATE TABLE IF NOT EXISTS $.runs (
    id blob,
    reach bigint,
    first bigint,
    facts blob,
    record blob STATIC,
    PRIMARY KEY (id, reach, first)
);

-- Values of `state`, and the receipts of idempotency keys and message ids, each by a hash. The write timestamp is the
-- position.
CREATE TABLE IF NOT EXISTS $.cells (
    id blob PRIMARY KEY,
    record blob
);

CREATE TABLE IF NOT EXISTS $.workflow_ids (
    organization text,
    workflow_id text,
    at bigint,
    id blob,
    PRIMARY KEY ((organization, workflow_id), at, id)
) WITH CLUSTERING ORDER BY (at DESC, id DESC);

-- The lists of runs and of dead letters. A bucket is ten minutes. Each writer fills stripes of its own,
-- so an entry that was written twice may be in two.
CREATE TABLE IF NOT EXISTS $.list_entries (
    organization text,
    name text,
    bucket bigint,
    stripe bigint,
    at bigint,
    id blob,
    PRIMARY KEY ((organization, name, bucket, stripe), at, id)
) WITH CLUSTERING ORDER BY (at DESC, id DESC);

-- The partitions of list_entries.
CREATE TABLE IF NOT EXISTS $.list_stripes (
    organization text,
    name text,
    day bigint,
    bucket bigint,
    stripe bigint,
    PRIMARY KEY ((organization, name, day), bucket, stripe)
) WITH CLUSTERING ORDER BY (bucket DESC, stripe DESC);

-- The partitions of list_stripes.
CREATE TABLE IF NOT EXISTS $.list_days (
    organization text,
    name text,
    day bigint,
    PRIMARY KEY ((organization, name), day)
) WITH CLUSTERING ORDER BY (day DESC);

-- The write timestamp is the time of day, so code that is deployed again outlives an earlier deletion.
CREATE TABLE IF NOT EXISTS $.chunks (
    organization text,
    digest blob,
    place bigint,
    bytes blob,
    PRIMARY KEY ((organization, digest, place))
);

-- Their contents are in `chunks`.
CREATE TABLE IF NOT EXISTS $.snapshots (
    shard bigint,
    position bigint,
    whole boolean,
    record blob,
    PRIMARY KEY (shard, position, whole)
);

CREATE TABLE IF NOT EXISTS $.dead_letters (
    organization text,
    at bigint,
    id blob,
    record blob,
    PRIMARY KEY ((organization, at, id))
);

-- Who needs a blob or the history of a run. The write timestamp is the position. Old holders go first, so a reader
-- meets their tombstones last.
CREATE TABLE IF NOT EXISTS $.holds (
    organization text,
    held blob,
    holder blob,
    PRIMARY KEY ((organization, held), holder)
) WITH CLUSTERING ORDER BY (holder DESC);

-- What is to be deleted when the queue's wait has passed since `at`.
CREATE TABLE IF NOT EXISTS $.chores (
    queue bigint,
    minute bigint,
    at bigint,
    id blob,
    record blob,
    PRIMARY KEY ((queue, minute), at, id)
);

-- The partitions of chores.
CREATE TABLE IF NOT EXISTS $.chore_minutes (
    queue bigint,
    minute bigint,
    PRIMARY KEY (queue, minute)
);
