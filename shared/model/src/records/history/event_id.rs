//! The id of one event in the history of one run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::RunId;

/// Identifies one event in a run's history. It also serves as the id of an approval or of a task's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FactId {
    pub run: RunId,
    pub place: u32,
}

impl fmt::Display for FactId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.run, self.place)
    }
}

impl FromStr for FactId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, index) = text.split_once('_').ok_or(())?;
        Ok(Self { run: run.parse().map_err(drop)?, place: index.parse().map_err(drop)? })
    }
}
