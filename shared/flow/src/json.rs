//! A flow's values. They stay JSON text, and are split into their parts once, when a part is first read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;

/// A JSON value that is cheap to clone.
#[derive(Clone)]
pub struct Json(Arc<Node>);

struct Node {
    text: Bytes,
    fields: OnceLock<Option<BTreeMap<String, Json>>>,
    items: OnceLock<Option<Vec<Json>>>,
}

impl Json {
    pub(crate) fn new(text: Bytes) -> Self {
        Self(Arc::new(Node { text, fields: OnceLock::new(), items: OnceLock::new() }))
    }

    pub(crate) fn of(value: &impl Serialize) -> Self {
        Self::new(serde_json::to_vec(value).expect("it is plain data").into())
    }

    pub fn text(&self) -> &Bytes {
        &self.0.text
    }

    /// Returns a number that all clones of this value share, and that no other value has while one of the clones lives.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn is_last_clone(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    fn part(&self, raw: &RawValue) -> Self {
        Self::new(self.text().slice_ref(raw.get().as_bytes()))
    }

    pub(crate) fn fields(&self) -> Option<&BTreeMap<String, Self>> {
        let split = || {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(self.text()).ok()?;
            Some(fields.into_iter().map(|(name, raw)| (name, self.part(raw))).collect())
        };
        self.0.fields.get_or_init(split).as_ref()
    }

    pub(crate) fn items(&self) -> Option<&[Self]> {
        let split = || {
            let items: Vec<&RawValue> = serde_json::from_slice(self.text()).ok()?;
            Some(items.into_iter().map(|raw| self.part(raw)).collect())
        };
        self.0.items.get_or_init(split).as_deref()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Self> {
        match self.text().first()? {
            b'{' => self.fields()?.get(name),
            b'[' => self.items()?.get(name.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        self.text() == "null"
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self.text().first(), Some(b'{' | b'['))
    }

    pub(crate) fn is_truthy(&self) -> bool {
        let is_zero =
            || !self.is_nested() && serde_json::from_slice::<f64>(self.text()).is_ok_and(|number| number == 0.0);
        !matches!(&self.text()[..], b"null" | b"false" | b"\"\"") && !is_zero()
    }

    /// Returns the content of a string, or the JSON text of any other value.
    pub(crate) fn plain(&self) -> Cow<'_, str> {
        if self.text().starts_with(b"\"")
            && let Ok(content) = serde_json::from_slice::<String>(self.text())
        {
            return Cow::Owned(content);
        }
        String::from_utf8_lossy(self.text())
    }
}

/// Joins JSON texts into a list or an object, up to a size limit.
pub(crate) struct Joiner {
    text: Vec<u8>,
    bytes_max: usize,
}

impl Joiner {
    pub fn new(opening: u8, bytes_max: usize) -> Self {
        Self { text: vec![opening], bytes_max }
    }

    /// Adds a field, or an item if there is no `name`. As in `JSON.stringify`, an undefined value is left out of an
    /// object and is null in a list.
    pub fn add(&mut self, name: Option<&str>, value: Option<&Json>) -> Result<(), String> {
        if name.is_some() && value.is_none() {
            return Ok(());
        }
        if self.text.len() > 1 {
            self.text.push(b',');
        }
        if let Some(name) = name {
            serde_json::to_writer(&mut self.text, name).expect("writing to memory cannot fail");
            self.text.push(b':');
        }
        self.text.extend_from_slice(value.map_or(b"null", |value| value.text()));
        check_size(self.text.len(), self.bytes_max)
    }

    pub fn finish(mut self) -> Json {
        self.text.push(if self.text[0] == b'{' { b'}' } else { b']' });
        Json::new(self.text.into())
    }
}

pub(crate) fn check_size(bytes: usize, bytes_max: usize) -> Result<(), String> {
    if bytes > bytes_max {
        return Err(format!("limit maxStepOutputBytes={bytes_max} was reached by a value of {bytes} bytes or more"));
    }
    Ok(())
}
