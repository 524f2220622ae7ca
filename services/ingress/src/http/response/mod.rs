//! Turns results into responses, which includes formatting errors and masking secrets.

pub(super) mod error;
pub(super) mod masking;
