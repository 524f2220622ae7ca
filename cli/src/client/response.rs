//! Parses the API's responses.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::Context as _;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// A response, both as the API's type and as the text that the server sent. `--json` prints the text, which keeps the
/// fields that this release does not know and every digit of users' numbers.
pub struct ApiResponse<T> {
    pub json: String,
    pub value: T,
}

impl<T: DeserializeOwned> ApiResponse<T> {
    pub fn parse(json: String) -> anyhow::Result<Self> {
        let value = serde_json::from_str(&json).context("the answer is not from Stepwell")?;
        Ok(Self { json, value })
    }
}

impl<T> ApiResponse<T> {
    /// Returns the items of a list as the server sent them, for output that joins several responses.
    pub fn raw_items(&self, field: &str) -> anyhow::Result<Vec<Box<RawValue>>> {
        let fields = self.raw_fields()?;
        let list = fields.get(field).with_context(|| format!("the answer has no {field}"))?;
        Ok(serde_json::from_str(list.get())?)
    }

    /// Returns the response's text with a list added to it.
    pub fn json_with(&self, field: &str, items: &[Box<RawValue>]) -> anyhow::Result<String> {
        let list = serde_json::value::to_raw_value(items)?;
        let mut fields = self.raw_fields()?;
        fields.insert(field.to_owned(), &list);
        Ok(serde_json::to_string(&fields)?)
    }

    fn raw_fields(&self) -> serde_json::Result<BTreeMap<String, &RawValue>> {
        serde_json::from_str(&self.json)
    }
}

impl<T> Deref for ApiResponse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use stepwell_views::lists::Steps;

    use super::*;

    #[test]
    fn a_newer_servers_answer_is_read_and_passed_on_whole() {
        let step = r#"{"name":"a\"b","occurrence":1,"kind":"teleport","status":"failed","attempts":1,"runAttempt":1,
            "startedAt":"2030-01-31T09:00:00.000Z","output":[12345678901234567890123,1e999],"progress":null,
            "error":{"code":"NEW_CODE","name":"Error","message":"m","hint":1},"newField":0.10000000000000000001}"#;
        let response = ApiResponse::<Steps>::parse(format!(r#"{{"steps":[{step}],"total":1}}"#)).unwrap();
        let read = &response.steps[0];
        assert_eq!(read.name, "a\"b");
        assert_eq!(read.kind.to_string(), "teleport");
        assert_eq!(read.error.as_ref().unwrap().code.to_string(), "NEW_CODE");
        assert_eq!(read.output.as_ref().unwrap().get(), "[12345678901234567890123,1e999]");
        assert_eq!(read.progress.as_ref().unwrap().get(), "null");
        let joined = response.json_with("again", &response.raw_items("steps").unwrap()).unwrap();
        assert_eq!(joined, format!(r#"{{"again":[{step}],"steps":[{step}],"total":1}}"#));
    }
}
