//! The binary form of messages and stored records: MessagePack, with structs as arrays.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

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
    let mut counter = Counter(0);
    rmp_serde::encode::write(&mut counter, value).expect("counting cannot fail");
    counter.0
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(body(bytes)?);
    reader.set_max_depth(DEPTH_MAX);
    Ok(T::deserialize(&mut reader)?)
}

pub(crate) fn append(buffer: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    rmp_serde::encode::write(buffer, value).expect("writing to memory cannot fail");
}

pub(crate) fn body(bytes: &[u8]) -> Result<&[u8], DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => Ok(body),
        Some((&format, _)) => Err(DecodeError::UnknownFormat(format)),
        None => Err(DecodeError::Empty),
    }
}
