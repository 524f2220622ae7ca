//! Enums that a later release may add values to.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use stepwell_model::label;

/// A status, an error code or the like in a response. A client can read and print a value that it does not know, so it
/// keeps working against a newer server.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Extensible<T> {
    Known(T),
    Unknown(Box<str>),
}

impl<T: Copy> Extensible<T> {
    pub fn known(&self) -> Option<T> {
        match self {
            Self::Known(value) => Some(*value),
            Self::Unknown(_) => None,
        }
    }
}

impl<T> From<T> for Extensible<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<T: PartialEq> PartialEq<T> for Extensible<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Self::Known(value) if value == other)
    }
}

impl<T: Serialize> fmt::Display for Extensible<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&label(self))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Extensible<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(match from_label(&text) {
            Ok(value) => Self::Known(value),
            Err(_) => Self::Unknown(text.into()),
        })
    }
}

/// The server sends only values that it knows, so this type has the same schema as `T`.
impl<T: JsonSchema> JsonSchema for Extensible<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Parses a variant without fields from its name in the API. This is the inverse of [`label`].
pub fn from_label<T: DeserializeOwned>(text: &str) -> Result<T, de::value::Error> {
    T::deserialize(StrDeserializer::new(text))
}
