//! Escapes values in a body that is written as text but is JSON, a form or XML, so that the value of an expression
//! cannot change the body's structure.

use serde::de::IgnoredAny;
use url::form_urlencoded;

#[derive(Clone, Copy)]
pub(super) enum Markup {
    Plain,
    Json { in_string: bool },
    Form,
    Xml,
}

impl Markup {
    pub fn of(content_type: &str) -> Self {
        match content_type.to_ascii_lowercase() {
            kind if kind.contains("json") => Self::Json { in_string: false },
            kind if kind.contains("x-www-form-urlencoded") => Self::Form,
            kind if kind.contains("xml") || kind.contains("html") => Self::Xml,
            _ => Self::Plain,
        }
    }

    /// Advances past literal text of the template, and tracks whether that text ends inside a JSON string.
    pub fn advance(&mut self, literal: &str) {
        let Self::Json { in_string } = self else { return };
        let mut bytes = literal.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => _ = bytes.next(),
                b'"' => *in_string = !*in_string,
                _ => {}
            }
        }
    }

    pub fn escape(self, value: &str, text: &mut String) {
        let quoted = || serde_json::Value::from(value).to_string();
        match self {
            Self::Plain => *text += value,
            Self::Json { in_string: true } => {
                text.extend(quoted().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')))
            }
            // A value that is already JSON, such as a result of JSON.stringify, is inserted unchanged.
            Self::Json { .. } if serde_json::from_str::<IgnoredAny>(value).is_ok() => *text += value,
            Self::Json { .. } => *text += &quoted(),
            Self::Form => text.extend(form_urlencoded::byte_serialize(value.as_bytes())),
            Self::Xml => {
                for character in value.chars() {
                    match character {
                        '&' | '<' | '>' | '"' | '\'' => *text += &format!("&#{};", u32::from(character)),
                        _ => text.push(character),
                    }
                }
            }
        }
    }
}
