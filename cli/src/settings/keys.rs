//! The deployment's own keys.

use std::path::Path;

use anyhow::Context as _;
use clap::Args;
use stepwell_ingress::SigningKey;
use stepwell_vault::Vault;

use crate::files::read_or_create;

// The keys are plain strings here, because clap would print a secret value that it cannot parse.
#[derive(Args, Default)]
#[command(next_help_heading = "Keys")]
pub struct KeySettings {
    /// For an ingress or a scheduler: the key that encrypts stored secrets. `dev` and `bootstrap` generate it
    #[arg(long, env = "STEPWELL_SECRETS_KEY", hide_env_values = true, value_name = "KEY")]
    pub secrets_key: Option<String>,
    /// For an ingress: the key that signs organizations' access to NATS. `dev` and `bootstrap` generate it
    #[arg(long, env = "STEPWELL_NATS_SIGNING_KEY", hide_env_values = true, value_name = "KEY")]
    pub nats_signing_key: Option<String>,
}

impl KeySettings {
    /// Reads each key that is not set from its file in `folder`, and generates the file if it is missing.
    pub fn with_missing_keys_from(self, folder: &Path) -> anyhow::Result<Self> {
        let secrets = || read_or_create(&folder.join("secrets-key"), || Ok(Vault::generate_key()));
        let signing = || read_or_create(&folder.join("nats-signing-key"), SigningKey::generate_seed);
        Ok(Self {
            secrets_key: Some(self.secrets_key.map_or_else(secrets, Ok)?),
            nats_signing_key: Some(self.nats_signing_key.map_or_else(signing, Ok)?),
        })
    }

    pub fn vault(&self) -> anyhow::Result<Vault> {
        parse("STEPWELL_SECRETS_KEY", self.secrets_key.as_deref())
    }

    pub fn signing_key(&self) -> anyhow::Result<SigningKey> {
        parse("STEPWELL_NATS_SIGNING_KEY", self.nats_signing_key.as_deref())
    }
}

fn parse<T: std::str::FromStr<Err = &'static str>>(setting: &str, text: Option<&str>) -> anyhow::Result<T> {
    let text =
        text.with_context(|| format!("set {setting}, or pass --config with a file that `stepwell bootstrap` wrote"))?;
    text.parse().map_err(|error| anyhow::anyhow!("{setting} is not valid: {error}"))
}
