//! The phases of a claim, and what ends or holds up a run: a cancel, undos, a restore.

pub(crate) mod cancel;
pub(crate) mod ending;
pub(crate) mod phase;
pub(crate) mod restored;
pub(crate) mod undo;
