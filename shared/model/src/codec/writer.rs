//! Writes MessagePack as `rmp_serde` does, except that a struct becomes a map from field numbers to values.
//!
//! `rmp_serde` can write a struct as an array, which a reader with fewer fields rejects, or as a map of field names,
//! which is large and ties stored data to Rust names. Its reader accepts numbers as keys, but its writer cannot produce
//! them.

use std::io::Write;

use rmp::encode;
use rmp_serde::encode::Error;
use serde::ser::{self, Serialize};

type Written = Result<(), Error>;

pub(super) struct Writer<W>(pub W);

impl<W: Write> Writer<W> {
    /// An enum variant with content is a map with one entry, whose key is the variant's name.
    fn begin_variant(&mut self, variant: &str) -> Written {
        encode::write_map_len(&mut self.0, 1)?;
        Ok(encode::write_str(&mut self.0, variant)?)
    }

    /// MessagePack writes a number below 128 as that one byte. This is the hottest write, so it bypasses `rmp`.
    #[inline]
    fn field_number(&mut self, number: u8) -> Written {
        assert!(number < 128, "a struct has too many fields");
        self.0.write_all(&[number]).map_err(ser::Error::custom)
    }

    fn begin_fields(&mut self, count: usize, is_numbered: bool) -> Result<Fields<'_, W>, Error> {
        if is_numbered {
            encode::write_map_len(&mut self.0, count as u32)?;
        } else {
            encode::write_array_len(&mut self.0, count as u32)?;
        }
        Ok(Fields { writer: self, next_number: 0, is_numbered })
    }
}

macro_rules! integers {
    ($write:ident: $($method:ident($type:ty)),*) => {$(
        fn $method(self, value: $type) -> Written {
            encode::$write(&mut self.0, value.into())?;
            Ok(())
        }
    )*};
}

impl<'a, W: Write> ser::Serializer for &'a mut Writer<W> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Fields<'a, W>;
    type SerializeStructVariant = Fields<'a, W>;

    integers!(write_sint: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    integers!(write_uint: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Written {
        encode::write_bool(&mut self.0, value).map_err(ser::Error::custom)
    }

    fn serialize_f32(self, value: f32) -> Written {
        Ok(encode::write_f32(&mut self.0, value)?)
    }

    fn serialize_f64(self, value: f64) -> Written {
        Ok(encode::write_f64(&mut self.0, value)?)
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Written {
        Ok(encode::write_str(&mut self.0, value)?)
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        Ok(encode::write_bin(&mut self.0, value)?)
    }

    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        encode::write_nil(&mut self.0).map_err(ser::Error::custom)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.serialize_tuple(0).map(drop)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Written {
        self.begin_variant(variant)?;
        value.serialize(self)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self, Error> {
        self.serialize_tuple(length.ok_or(Error::UnknownLength)?)
    }

    fn serialize_tuple(self, length: usize) -> Result<Self, Error> {
        encode::write_array_len(&mut self.0, length as u32)?;
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Result<Self, Error> {
        self.serialize_tuple(length)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self, Error> {
        self.begin_variant(variant)?;
        self.serialize_tuple(length)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self, Error> {
        encode::write_map_len(&mut self.0, length.ok_or(Error::UnknownLength)? as u32)?;
        Ok(self)
    }

    fn serialize_struct(self, name: &'static str, count: usize) -> Result<Fields<'a, W>, Error> {
        // Serde's own reader for `Duration` does not take field numbers.
        self.begin_fields(count, name != "Duration")
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        count: usize,
    ) -> Result<Fields<'a, W>, Error> {
        self.begin_variant(variant)?;
        self.begin_fields(count, true)
    }
}

/// The length is written already, so each item simply follows the one before it.
macro_rules! items {
    ($($trait:ident: $($method:ident),*;)*) => {$(
        impl<W: Write> ser::$trait for &mut Writer<W> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Written {
                item.serialize(&mut **self)
            })*

            fn end(self) -> Written {
                Ok(())
            }
        }
    )*};
}

items! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeTupleStruct: serialize_field;
    SerializeTupleVariant: serialize_field;
    SerializeMap: serialize_key, serialize_value;
}

pub(super) struct Fields<'a, W> {
    writer: &'a mut Writer<W>,
    next_number: u8,
    is_numbered: bool,
}

macro_rules! fields {
    ($($trait:ident),*) => {$(
        impl<W: Write> ser::$trait for Fields<'_, W> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, _: &'static str, value: &T) -> Written {
                if self.is_numbered {
                    self.writer.field_number(self.next_number)?;
                }
                self.next_number += 1;
                value.serialize(&mut *self.writer)
            }

            fn skip_field(&mut self, _: &'static str) -> Written {
                self.next_number += 1;
                Ok(())
            }

            fn end(self) -> Written {
                Ok(())
            }
        }
    )*};
}

fields!(SerializeStruct, SerializeStructVariant);
