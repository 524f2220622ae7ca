"""A worker that writes to a database: `python worker.py contacts.db`, with STEPWELL_API_KEY set."""

import sqlite3
import sys
from contextlib import closing

from stepwell import NonRetryableError, Task, Worker

ROWS_PER_COMMIT = 1000
SCHEMA = "CREATE TABLE IF NOT EXISTS contacts (email TEXT PRIMARY KEY NOT NULL, name TEXT NOT NULL)"
UPSERT = "INSERT INTO contacts VALUES (:email, :name) ON CONFLICT DO UPDATE SET name = excluded.name"

worker = Worker("database", concurrency=4)


@worker.task("save contacts")
def save_contacts(task: Task) -> int:
    with closing(sqlite3.connect(sys.argv[1], timeout=30)) as database:
        database.execute(SCHEMA)
        # A retry continues from the progress that the previous attempt last reported.
        for start in range(task.progress or 0, len(task.input), ROWS_PER_COMMIT):
            if task.cancelled.is_set():
                raise NonRetryableError(f"it was cancelled after {start} contacts")
            try:
                with database:
                    database.executemany(UPSERT, task.input[start : start + ROWS_PER_COMMIT])
            except (sqlite3.IntegrityError, sqlite3.ProgrammingError) as error:
                raise NonRetryableError(f"each contact needs an email and a name: {error}") from error
            task.set_progress(start + ROWS_PER_COMMIT)
    return len(task.input)


if __name__ == "__main__":
    worker.run()
