//! Converts strings to UTF-8 and back.

use rquickjs::{Ctx, Result, TypedArray};

use crate::arguments::{Text, with_bytes};

pub(super) fn encode<'js>(ctx: Ctx<'js>, text: Text<'js>) -> Result<TypedArray<'js, u8>> {
    TypedArray::new_copy(ctx, text.get().as_bytes())
}

pub(super) fn decode<'js>(
    ctx: Ctx<'js>,
    bytes: TypedArray<'js, u8>,
    fatal: bool,
) -> Result<Option<rquickjs::String<'js>>> {
    with_bytes(&bytes, |bytes| match str::from_utf8(bytes) {
        Ok(text) => rquickjs::String::from_str(ctx, text).map(Some),
        Err(_) if fatal => Ok(None),
        Err(_) => rquickjs::String::from_str(ctx, &String::from_utf8_lossy(bytes)).map(Some),
    })?
}
