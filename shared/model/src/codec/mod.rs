//! The binary form of messages and stored records: MessagePack, with each struct as a map from field numbers to values.
//!
//! A field's number is its position in the struct. A reader ignores numbers that it does not know, and gives fields that
//! are missing their defaults, so a field can be added while older processes still run. Readers also take a struct as an
//! array of its fields, which is how earlier releases stored it.

mod writer;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use writer::Writer;

/// The first byte of every message and stored record.
pub const FORMAT: u8 = 1;
/// Above that of the deepest flow's plan, and low enough that damaged data cannot overflow a stack.
pub(crate) const DEPTH_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the data has format {0} and this release reads format {FORMAT}; upgrade Stepwell")]
    UnknownFormat(u8),
    #[error("the data is empty")]
    Empty,
    #[error("the data is damaged or from a newer release: {0}")]
    Malformed(#[from] rmp_serde::decode::Error),
}

pub fn encode(value: &(impl Serialize + ?Sized)) -> Bytes {
    let mut buffer = Vec::with_capacity(256);
    buffer.push(FORMAT);
    append(&mut buffer, value);
    buffer.into()
}

/// Of the encoded value.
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
    let mut reader = rmp_serde::Deserializer::from_read_ref(body(bytes)?);
    reader.set_max_depth(DEPTH_MAX);
    Ok(T::deserialize(&mut reader)?)
}

pub(crate) fn append(buffer: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    value.serialize(&mut Writer(buffer)).expect("writing to memory cannot fail");
}

pub(crate) fn body(bytes: &[u8]) -> Result<&[u8], DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => Ok(body),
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
    fn a_field_that_is_left_out_does_not_shift_the_next() {
        let newer = Newer::Record { renamed_id: 7, pause: PAUSE, note: None, nested: vec![OLDER] };
        assert_eq!(decode::<Newer>(&encode(&newer)).unwrap(), newer);
        assert_eq!(length(&newer) + 1, encode(&newer).len());
    }
}
