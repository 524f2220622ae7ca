//! Finds the engine's address and an API key.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use clap::Args;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Client;

pub const DATA_FOLDER: &str = ".stepwell";

/// The file in which `stepwell dev` publishes its addresses and its API key for other programs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DevFile {
    pub url: String,
    pub api_key: String,
    pub nats_url: String,
    pub executor_nats_url: String,
    pub admin_nats_url: String,
}

impl DevFile {
    pub const NAME: &str = "dev.json";

    /// Reads the file from `data` if that is given, and otherwise from the nearest data folder in or above the current
    /// directory.
    pub fn find(data: Option<&Path>) -> anyhow::Result<Option<Self>> {
        let folders: Vec<PathBuf> = match data {
            Some(data) => vec![data.to_owned()],
            None => std::env::current_dir()?.ancestors().map(|folder| folder.join(DATA_FOLDER)).collect(),
        };
        let read = |path: &Path| anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        let found = folders.iter().map(|folder| folder.join(Self::NAME)).find(|path| path.exists());
        found.map(|path| read(&path).with_context(|| format!("cannot read {}", path.display()))).transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The engine's URL [default: the URL of the `stepwell dev` that runs in this folder]
    #[arg(long, global = true, env = "STEPWELL_URL")]
    url: Option<Url>,
    /// An API key [default: the key of the `stepwell dev` that runs in this folder]
    #[arg(long, global = true, env = "STEPWELL_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The data folder of a `stepwell dev` [default: .stepwell, here or in a folder above]
    #[arg(long, global = true, env = "STEPWELL_DATA", value_name = "PATH")]
    data: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Client> {
        if let (Some(url), Some(key)) = (&self.url, &self.api_key) {
            return Client::new(url.clone(), key);
        }
        let dev = DevFile::find(self.data.as_deref())?;
        let url = dev.as_ref().map(|dev| dev.url.parse::<Url>()).transpose()?;
        match (dev, url) {
            // The key of `stepwell dev` is never sent to any other address.
            (Some(dev), Some(url)) if self.url.as_ref().is_none_or(|configured| *configured == url) => {
                Client::new(url, self.api_key.as_ref().unwrap_or(&dev.api_key))
            }
            _ if self.url.is_some() => bail!("there is no API key for that URL; set STEPWELL_API_KEY"),
            _ => bail!("no engine was found; start one with `stepwell dev`, or set STEPWELL_URL and STEPWELL_API_KEY"),
        }
    }
}
