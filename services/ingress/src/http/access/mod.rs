//! The routes for keys, organizations and secrets.

pub(super) mod keys;
pub(super) mod organizations;
pub(super) mod restored_credentials;
pub(super) mod secrets;
