//! What belongs to an organization besides its workflows: settings, API keys, NATS users and secrets.
//!
//! `restored_credentials` confirms the credentials that came from a backup.

pub(crate) mod api_keys;
pub(crate) mod nats_users;
mod restored_credentials;
pub(crate) mod secrets;
pub(crate) mod settings;
