//! Turning results into responses: errors, and the masking of secrets.

pub(super) mod error;
pub(super) mod masking;
