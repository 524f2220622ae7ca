-- Columns named `record` and `facts` are in the binary form of stepwell_model::codec. The others repeat what lists
-- filter and sort by. Times are microseconds since 1970.

-- How much of each shard's journal is in the other tables.
CREATE TABLE checkpoints (
    shard INTEGER PRIMARY KEY,
    generation INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    at INTEGER NOT NULL
) STRICT;

CREATE TABLE runs (
    id BLOB NOT NULL UNIQUE,
    organization TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    workflow TEXT NOT NULL,
    version TEXT NOT NULL,
    workflow_id TEXT,
    parent BLOB,
    origin TEXT NOT NULL,
    status TEXT NOT NULL,
    state TEXT NOT NULL,
    error_code TEXT,
    test INTEGER NOT NULL,
    length INTEGER NOT NULL,
    record BLOB NOT NULL
) STRICT;
CREATE INDEX runs_by_time ON runs (organization, started_at, id);
CREATE INDEX runs_by_workflow ON runs (organization, workflow, started_at, id, origin);
CREATE INDEX runs_by_origin ON runs (organization, origin, started_at, id);
CREATE INDEX runs_by_workflow_id ON runs (organization, workflow_id, started_at, id) WHERE workflow_id IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (organization, parent, started_at, id) WHERE parent IS NOT NULL;
CREATE INDEX test_runs ON runs (organization, started_at, id) WHERE test;
-- Most runs work, so those are found by time alone.
CREATE INDEX runs_by_state ON runs (organization, state, started_at, id) WHERE state != 'worked';
CREATE INDEX continued_runs ON runs (organization, started_at, id) WHERE status = 'continued_as_new';

-- The facts of one run from the place `first` to just before `reach`. Pieces may overlap.
CREATE TABLE history (
    run BLOB NOT NULL,
    reach INTEGER NOT NULL,
    first INTEGER NOT NULL,
    facts BLOB NOT NULL,
    UNIQUE (run, reach, first)
) STRICT;

-- Values of `state`, and the receipts of idempotency keys and message ids, each by a hash.
CREATE TABLE cells (
    id BLOB PRIMARY KEY,
    generation INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    expires INTEGER,
    record BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE chunks (
    organization TEXT NOT NULL,
    blob BLOB NOT NULL,
    place INTEGER NOT NULL,
    written INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (organization, blob, place)
) STRICT;

-- Their contents are in `chunks`.
CREATE TABLE snapshots (
    shard INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    whole INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (shard, generation, sequence, whole)
) STRICT, WITHOUT ROWID;

CREATE TABLE dead_letters (
    organization TEXT NOT NULL,
    at INTEGER NOT NULL,
    id BLOB NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (organization, at, id)
) STRICT;

-- Who needs a blob or the history of a run, and since which position.
CREATE TABLE holds (
    organization TEXT NOT NULL,
    held BLOB NOT NULL,
    holder BLOB NOT NULL,
    generation INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (organization, held, holder)
) STRICT, WITHOUT ROWID;

-- What is to be deleted when the queue's wait has passed since `at`.
CREATE TABLE chores (
    queue INTEGER NOT NULL,
    at INTEGER NOT NULL,
    id BLOB NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (queue, at, id)
) STRICT;
