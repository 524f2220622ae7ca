//! Reads what [`super::writer`] writes, and the arrays in which format 1 first stored structs.
//!
//! `rmp_serde` cannot read records that grow. It rejects an array with an extra field, and it rejects an unknown field
//! number in any struct that also rejects unknown fields in users' JSON. This reader hands each struct the fields that
//! the struct has, in order, and skips the rest.

use rmp::{Marker, decode};
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize as _, DeserializeSeed, IgnoredAny, Visitor};

use super::DEPTH_MAX;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl de::Error for Error {
    #[cold]
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string().into())
    }
}

type Result<T> = std::result::Result<T, Error>;

#[cold]
fn expected(what: &str) -> Error {
    de::Error::custom(format_args!("{what} was expected"))
}

pub(crate) struct Reader<'de> {
    input: &'de [u8],
    depth: usize,
}

impl<'de> Reader<'de> {
    pub(super) fn new(input: &'de [u8]) -> Self {
        Self { input, depth: 0 }
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.input.is_empty()
    }

    #[inline]
    fn peek(&self) -> Option<Marker> {
        self.input.first().map(|byte| Marker::from_u8(*byte))
    }

    #[inline]
    fn is_at_map(&self) -> bool {
        matches!(self.peek(), Some(Marker::FixMap(_) | Marker::Map16 | Marker::Map32))
    }

    #[inline]
    fn take(&mut self, length: u32) -> Result<&'de [u8]> {
        self.input.split_off(..length as usize).ok_or_else(|| expected("more data"))
    }

    fn unsigned(&mut self) -> Result<u64> {
        decode::read_int(&mut self.input).map_err(|_| expected("an unsigned integer"))
    }

    fn signed(&mut self) -> Result<i64> {
        decode::read_int(&mut self.input).map_err(|_| expected("an integer"))
    }

    fn string(&mut self) -> Result<&'de str> {
        let length = decode::read_str_len(&mut self.input).map_err(|_| expected("a string"))?;
        str::from_utf8(self.take(length)?).map_err(|_| expected("UTF-8"))
    }

    fn binary(&mut self) -> Result<&'de [u8]> {
        let length = decode::read_bin_len(&mut self.input).map_err(|_| expected("binary data"))?;
        self.take(length)
    }

    /// Reads the header of an array or a map. The caller must call [`Items::finish`] on the result.
    fn open(&mut self, is_map: bool) -> Result<Items<'_, 'de>> {
        let length =
            if is_map { decode::read_map_len(&mut self.input) } else { decode::read_array_len(&mut self.input) };
        let remaining = length.map_err(|_| expected(if is_map { "a map" } else { "an array" }))?;
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(expected("less nesting"));
        }
        Ok(Items { reader: self, remaining, is_map, next_number: 0 })
    }

    #[cold]
    fn skip_value(&mut self) -> Result<()> {
        let mut skipper = rmp_serde::Deserializer::new(&mut self.input);
        skipper.set_max_depth(DEPTH_MAX);
        IgnoredAny::deserialize(&mut skipper).map(drop).map_err(de::Error::custom)
    }

    fn sequence<V: Visitor<'de>>(&mut self, is_map: bool, visitor: V) -> Result<V::Value> {
        let mut items = self.open(is_map)?;
        let value = visitor.visit_seq(&mut items)?;
        items.finish()?;
        Ok(value)
    }
}

/// Each method reads one value with a method of the reader, and passes the value to the visitor.
macro_rules! scalars {
    ($($read:ident => $visit:ident: $($method:ident),*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.$read()?)
        }
    )*)*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    scalars! {
        unsigned => visit_u64: deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64;
        signed => visit_i64: deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64;
        string => visit_borrowed_str: deserialize_str, deserialize_string, deserialize_char;
        binary => visit_borrowed_bytes: deserialize_bytes, deserialize_byte_buf;
    }

    serde::forward_to_deserialize_any!(f32 identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    /// Records have no field names, so a type that looks at the data to find its own shape cannot be read.
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(expected("a type of a fixed shape"))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(decode::read_bool(&mut self.input).map_err(|_| expected("a boolean"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(decode::read_f64(&mut self.input).map_err(|_| expected("a number"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() == Some(Marker::Null) {
            self.take(1)?;
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        decode::read_nil(&mut self.input).map_err(|_| expected("nil"))?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.open(self.is_at_map())?.finish()?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.sequence(false, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.sequence(false, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &'static str, _: usize, visitor: V) -> Result<V::Value> {
        self.sequence(false, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &'static str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.sequence(self.is_at_map(), visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut items = self.open(true)?;
        let value = visitor.visit_map(&mut items)?;
        items.finish()?;
        Ok(value)
    }

    /// A variant without content is its tag alone. Any other variant is a map from its tag to its content.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &'static str, _: &[&str], visitor: V) -> Result<V::Value> {
        let has_content = self.is_at_map();
        if has_content && self.open(true)?.remaining != 1 {
            return Err(expected("one variant"));
        }
        let value = visitor.visit_enum(Variant { reader: self, has_content })?;
        if has_content {
            self.depth -= 1;
        }
        Ok(value)
    }
}

/// The unread items of an array, or the unread entries of a map.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    remaining: u32,
    is_map: bool,
    /// When a map holds a struct, this is the number of the field that the struct asks for next.
    next_number: u8,
}

impl Items<'_, '_> {
    /// Moves to the next item or field. Returns false if there is none, or if the writer left that field out.
    #[inline]
    fn advance(&mut self) -> bool {
        if self.remaining == 0 {
            return false;
        }
        if self.is_map {
            // The writer puts fields in order, and a field's number is a single byte.
            let number = self.next_number;
            self.next_number += 1;
            match self.reader.input.split_first() {
                Some((first, rest)) if *first == number => self.reader.input = rest,
                _ => return false,
            }
        }
        self.remaining -= 1;
        true
    }

    /// Skips the fields that a newer release has added.
    #[inline]
    fn finish(self) -> Result<()> {
        for _ in 0..self.remaining {
            if self.is_map && self.reader.unsigned()? < u64::from(self.next_number) {
                return Err(expected("a higher field number"));
            }
            self.reader.skip_value()?;
        }
        self.reader.depth -= 1;
        Ok(())
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    /// Serde gives a field its default if this returns `None`, and then asks for the next field.
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.advance() { seed.deserialize(&mut *self.reader).map(Some) } else { Ok(None) }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.reader.input.len().min(self.remaining as usize))
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        self.remaining -= 1;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(&mut *self.reader)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    has_content: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn content(self) -> Result<&'a mut Reader<'de>> {
        if self.has_content { Ok(self.reader) } else { Err(expected("a variant with content")) }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        let tag = BorrowedStrDeserializer::new(self.reader.string()?);
        Ok((seed.deserialize(tag)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        if self.has_content { Err(expected("a variant without content")) } else { Ok(()) }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self.content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.content()?.sequence(false, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self.content()?, "", fields, visitor)
    }
}
