//! Users' values, which the engine passes on as the bytes of their JSON text.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// A longer value travels by reference, so that every message and journal record stays small.
pub const INLINE_BYTES_MAX: usize = 32 * 1024;

/// A user's value, held either as its JSON text or as a reference to a blob with that text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[serde(rename = "Inline")]
    Inline(Bytes),
    #[serde(rename = "Blob")]
    Blob(BlobRef),
}

impl Value {
    pub fn null() -> Self {
        Self::Inline(Bytes::from_static(b"null"))
    }

    pub fn inline_bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Blob(_) => 0,
        }
    }
}

/// A reference to immutable bytes of one organization, which are stored in chunks of [`BlobRef::CHUNK_BYTES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobRef {
    pub id: Digest,
    pub bytes: u64,
}

impl BlobRef {
    pub const CHUNK_BYTES: usize = 512 * 1024;

    pub fn chunks(self, organization: &crate::Name) -> impl Iterator<Item = ChunkId> + use<> {
        let organization = organization.clone();
        let count = self.bytes.div_ceil(Self::CHUNK_BYTES as u64) as u32;
        (0..count).map(move |index| ChunkId { organization: organization.clone(), blob: self.id, index })
    }

    pub fn split(id: Digest, organization: &crate::Name, bytes: &Bytes) -> (Self, Vec<(ChunkId, Bytes)>) {
        let blob = Self { id, bytes: bytes.len() as u64 };
        let chunks = bytes.chunks(Self::CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk));
        (blob, blob.chunks(organization).zip(chunks).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChunkId {
    pub organization: crate::Name,
    pub blob: Digest,
    pub index: u32,
}

/// Shortens `text` to about `bytes_max` bytes, and appends a note of how much was cut.
pub fn shorten(mut text: String, bytes_max: usize) -> String {
    if text.len() > bytes_max {
        let cut = text.len() - text.floor_char_boundary(bytes_max);
        text.truncate(text.len() - cut);
        text.push_str(&format!("… ({cut} more bytes)"));
        text.shrink_to_fit();
    }
    text
}

/// Splits `items` into pieces for messages. Each piece ends with the item that brings its weight to `bytes`.
pub fn pieces<T>(items: &[T], bytes: usize, weight: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let mut total = 0;
        let last = rest.iter().position(|item| {
            total += weight(item);
            total >= bytes
        });
        let length = last.map_or(rest.len(), |last| last + 1);
        rest.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

/// Returns what code sees as `run.trigger` in a run that was started by an event that a step emitted.
pub fn trigger_of(event: &str) -> Value {
    Value::Inline(serde_json::json!({ "event": event, "headers": {} }).to_string().into())
}
