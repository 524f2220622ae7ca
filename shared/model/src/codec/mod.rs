//! The binary form of messages and stored records: MessagePack, with each struct as a map from field numbers to values.
//!
//! Neither Rust names nor the order of variants reach the bytes. A field's number is its position in its struct, and a
//! variant is known by the tag in its `#[serde(rename = "…")]`. An enum of the API, such as a status, is stored under
//! the labels that the API shows. These rules keep old data and old processes working:
//!
//! - Add a field at the end of its struct, with `#[serde(default)]`. An older reader skips the field, and a newer
//!   reader gives it its default in older data. The field may have `skip_serializing_if`.
//! - Never reorder or remove fields, and never change a tag. Fields and variants may be renamed.
//! - An older reader rejects a new variant, so write one only after the services that read it have been upgraded.

mod reader;
mod writer;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use reader::Reader;
use writer::Writer;

/// The first byte of every message and stored record.
pub const FORMAT: u8 = 1;
/// The limit on nesting. It is higher than the deepest flow's plan needs, and low enough that damaged data cannot
/// overflow a stack.
const DEPTH_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the data has format {0} and this release reads format {FORMAT}; upgrade Stepwell")]
    UnknownFormat(u8),
    #[error("the data is empty")]
    Empty,
    #[error("the data is damaged or from a newer release: {0}")]
    Malformed(#[from] reader::Error),
}

pub fn encode(value: &(impl Serialize + ?Sized)) -> Bytes {
    let mut buffer = Vec::with_capacity(256);
    buffer.push(FORMAT);
    append(&mut buffer, value);
    buffer.into()
}

/// Returns the length of the encoded value in bytes, without the format byte.
pub fn length(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Writer(Counter(0));
    value.serialize(&mut counter).expect("counting cannot fail");
    counter.0.0
}

/// Encodes a value for a hash that must stay the same from release to release. Structs are arrays here.
pub(crate) fn encode_for_hash(value: &impl Serialize) -> Vec<u8> {
    let mut buffer = vec![1];
    rmp_serde::encode::write(&mut buffer, value).expect("writing to memory cannot fail");
    buffer
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    Ok(T::deserialize(&mut reader(bytes)?)?)
}

/// Writes a variant's two fields as an array, which is the only form of that variant that release 0.1.0 reads. Remove
/// the attribute that names this function when the variant gains a field; later releases read both forms.
pub fn pair<S: Serializer>(first: &impl Serialize, second: &impl Serialize, writer: S) -> Result<S::Ok, S::Error> {
    (first, second).serialize(writer)
}

pub(crate) fn append(buffer: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    value.serialize(&mut Writer(buffer)).expect("writing to memory cannot fail");
}

/// Checks the format, and returns a reader of the values that follow it.
pub(crate) fn reader(bytes: &[u8]) -> Result<Reader<'_>, DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => Ok(Reader::new(body)),
        Some((&format, _)) => Err(DecodeError::UnknownFormat(format)),
        None => Err(DecodeError::Empty),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Older {
        Record { id: u32, pause: Duration },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Newer {
        Record {
            renamed_id: u32,
            pause: Duration,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            note: Option<String>,
            #[serde(default)]
            nested: Vec<Older>,
        },
    }

    const PAUSE: Duration = Duration::from_millis(1500);
    const OLDER: Older = Older::Record { id: 7, pause: PAUSE };

    #[test]
    fn an_older_reader_ignores_added_fields() {
        let newer = Newer::Record { renamed_id: 7, pause: PAUSE, note: Some("note".into()), nested: vec![OLDER] };
        assert_eq!(decode::<(Older, u8)>(&encode(&(newer, 9))).unwrap(), (OLDER, 9));
    }

    #[test]
    fn a_newer_reader_gives_added_fields_their_defaults() {
        for bytes in [encode(&OLDER).to_vec(), encode_for_hash(&OLDER)] {
            let expected = Newer::Record { renamed_id: 7, pause: PAUSE, note: None, nested: Vec::new() };
            assert_eq!(decode::<Newer>(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn fields_out_of_order_are_refused_and_not_given_defaults() {
        #[derive(Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        struct Record {
            first: u8,
            second: u8,
        }
        let map_of_two = 0x82;
        assert!(decode::<Record>(&[FORMAT, map_of_two, 0, 5, 1, 6]).is_ok());
        assert!(decode::<Record>(&[FORMAT, map_of_two, 1, 6, 0, 5]).is_err());
    }

    #[test]
    fn a_field_that_is_left_out_does_not_shift_the_next() {
        let newer = Newer::Record { renamed_id: 7, pause: PAUSE, note: None, nested: vec![OLDER] };
        assert_eq!(decode::<Newer>(&encode(&newer)).unwrap(), newer);
        assert_eq!(length(&newer) + 1, encode(&newer).len());
    }
}
