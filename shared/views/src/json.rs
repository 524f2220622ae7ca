//! Helpers for JSON that the API passes on without changing it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use stepwell_model::{Code, Refusal};

/// Borrows a stored value as raw JSON. The response then contains the stored bytes, so no digit or escape changes.
pub fn raw(json: &[u8]) -> Result<&RawValue, Refusal> {
    serde_json::from_slice(json)
        .map_err(|error| Refusal::new(Code::Unavailable, format!("a stored value is damaged: {error}")))
}

/// Returns the fields of a struct that are not null, as a JSON object.
pub fn set_fields(record: &impl Serialize) -> serde_json::Map<String, serde_json::Value> {
    let serde_json::Value::Object(mut fields) = serde_json::json!(record) else {
        unreachable!("a struct is an object")
    };
    fields.retain(|_, value| !value.is_null());
    fields
}

pub(crate) fn serialize_set_fields<S: Serializer>(record: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    set_fields(record).serialize(serializer)
}

/// Deserializes a user's value so that `null` becomes `Some`, and only a missing field is `None`.
pub(crate) fn null_as_some<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Reads a workflow option. Its type refuses unknown fields, which is right for a deploy, but a client must not fail
/// when a newer server has added a field. Such an option reads as `None`.
pub(crate) fn none_if_invalid<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let json = Box::<RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(json.get()).ok())
}
