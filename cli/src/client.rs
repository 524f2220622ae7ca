//! Calling the HTTP API.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::Args;
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

pub const DATA_FOLDER: &str = ".stepwell";

/// What `stepwell dev` tells other programs.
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

    /// In `data`, or else in the nearest data folder, here or above.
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
    /// The engine's address [default: that of the `stepwell dev` of this folder]
    #[arg(long, global = true, env = "STEPWELL_URL")]
    url: Option<Url>,
    /// An API key [default: that of the `stepwell dev` of this folder]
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
            // Its key goes to no other address.
            (Some(dev), Some(url)) if self.url.as_ref().is_none_or(|given| *given == url) => {
                Client::new(url, self.api_key.as_ref().unwrap_or(&dev.api_key))
            }
            _ if self.url.is_some() => bail!("there is no API key for that URL; set STEPWELL_API_KEY"),
            _ => bail!("no engine was found; start one with `stepwell dev`, or set STEPWELL_URL and STEPWELL_API_KEY"),
        }
    }
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    key: String,
}

impl Client {
    pub fn new(url: Url, key: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must be like http://127.0.0.1:7400, not {url}"
        );
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        if url.scheme() == "http" {
            // Loading the system's certificates would take longer than the whole command.
            http = http.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost")) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url, key: key.trim().to_owned() })
    }

    /// `path` follows `/v1`.
    pub async fn get(&self, path: &[&str], query: &[(&str, Option<&str>)]) -> anyhow::Result<String> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post(
        &self,
        path: &[&str],
        query: &[(&str, Option<&str>)],
        body: &impl Serialize,
    ) -> anyhow::Result<String> {
        self.send(self.request(Method::POST, path).query(query).json(body)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        self.http.request(method, url).bearer_auth(&self.key)
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<String> {
        let unreachable = |error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow::anyhow!("cannot reach {} ({cause}); is `stepwell dev` running?", self.url)
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, text) = (response.status(), response.text().await.map_err(unreachable)?);
        if status.is_success() {
            return Ok(text);
        }
        match Object::parse(&text).ok().and_then(|answer| answer.object("error")) {
            Some(error) => bail!("{} [{}]", error.text("message"), error.text("code")),
            None => bail!("{} answered {status}", self.url),
        }
    }
}

/// A JSON object whose fields stay text until they are asked for, so that users' values keep every digit.
#[derive(Serialize, Deserialize)]
pub struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        serde_json::from_str(json).context("the answer is not from Stepwell")
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn json(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(|value| value.get())
    }

    /// A string's content or another value's JSON; nothing for null.
    pub fn optional(&self, field: &str) -> Option<String> {
        self.json(field).and_then(|json| serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned())))
    }

    pub fn text(&self, field: &str) -> String {
        self.optional(field).unwrap_or_default()
    }

    pub fn object(&self, field: &str) -> Option<Self> {
        serde_json::from_str(self.json(field)?).ok()
    }

    pub fn list(&self, field: &str) -> Vec<Self> {
        self.json(field).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}
