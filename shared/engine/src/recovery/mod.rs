//! Recovery after NATS has lost its data or the engine was restored from a backup.
//!
//! `rebuild` decides what happens to the open runs. `release` holds back the side effects of restored runs.

mod rebuild;
mod release;
