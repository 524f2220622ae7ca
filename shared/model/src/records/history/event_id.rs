//! The id of one event in the history of one run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::RunId;

/// Identifies one event in a run's history. It also serves as the id of an approval or of a task's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HistoryEventId {
    pub run: RunId,
    pub index: u32,
}

impl fmt::Display for HistoryEventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.run, self.index)
    }
}

impl FromStr for HistoryEventId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, index) = text.split_once('_').ok_or(())?;
        Ok(Self { run: run.parse().map_err(drop)?, index: index.parse().map_err(drop)? })
    }
}
