//! Reading the API's answers.

use std::collections::BTreeMap;

use anyhow::Context as _;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A JSON object whose fields stay text until they are asked for, so that users' values keep every digit.
#[derive(Serialize, Deserialize)]
pub struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        serde_json::from_str(json).context("the answer is not from Stepwell")
    }

    pub fn with(mut self, field: &str, items: &[Self]) -> Self {
        self.0.insert(field.to_owned(), serde_json::value::to_raw_value(items).expect("they were JSON"));
        self
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it was JSON")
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

    /// Zero if there is none.
    pub fn count(&self, field: &str) -> u64 {
        self.text(field).parse().unwrap_or_default()
    }

    pub fn is_true(&self, field: &str) -> bool {
        self.json(field) == Some("true")
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.get()))
    }

    pub fn strings(&self, field: &str) -> Vec<String> {
        self.read(field).unwrap_or_default()
    }

    pub fn object(&self, field: &str) -> Option<Self> {
        self.read(field)
    }

    pub fn list(&self, field: &str) -> Vec<Self> {
        self.read(field).unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        serde_json::from_str(self.json(field)?).ok()
    }
}
