//! Reads the arguments of natives, which are the Rust functions that JavaScript calls.

use std::borrow::Cow;

use rquickjs::{CString, Ctx, Exception, FromJs, Result, TypedArray, Value};

/// A string argument, in which each lone surrogate reads as U+FFFD.
pub(crate) struct Text<'js>(CString<'js>);

impl<'js> FromJs<'js> for Text<'js> {
    fn from_js(ctx: &Ctx<'js>, value: Value<'js>) -> Result<Self> {
        rquickjs::String::from_js(ctx, value)?.to_cstring().map(Self)
    }
}

impl Text<'_> {
    pub(crate) fn get(&self) -> Cow<'_, str> {
        let bytes = self.0.as_bytes();
        if let Ok(text) = str::from_utf8(bytes) {
            return text.into();
        }
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            // A surrogate's three bytes are reported one by one, and only the first is 0xED.
            if chunk.invalid().first() == Some(&0xED) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        text.into()
    }
}

/// Lends the bytes of `array` to `read`, which must not call into JavaScript.
#[expect(unsafe_code, reason = "rquickjs has no safe view of a typed array")]
pub(crate) fn with_bytes<T>(array: &TypedArray<'_, u8>, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
    // SAFETY: only JavaScript can change or free the bytes, and the callers, all in this crate, run none.
    let bytes = unsafe { array.as_bytes() };
    bytes.map(read).ok_or_else(|| Exception::throw_type(array.ctx(), "the ArrayBuffer is detached"))
}
