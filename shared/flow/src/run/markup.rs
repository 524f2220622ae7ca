//! A body that is written out as text, but is JSON, a form or XML. What an expression gives stays one value in it.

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

    /// Goes past some of the writer's own text.
    pub fn follow(&mut self, literal: &str) {
        let (Self::Json { in_string }, mut bytes) = (self, literal.bytes()) else { return };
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
                text.extend(quoted().strip_prefix('"').and_then(|it| it.strip_suffix('"')))
            }
            // As from JSON.stringify.
            Self::Json { .. } if serde_json::from_str::<IgnoredAny>(value).is_ok() => *text += value,
            Self::Json { .. } => *text += &quoted(),
            Self::Form => text.extend(form_urlencoded::byte_serialize(value.as_bytes())),
            Self::Xml => value.chars().for_each(|character| match character {
                '&' | '<' | '>' | '"' | '\'' => *text += &format!("&#{};", u32::from(character)),
                _ => text.push(character),
            }),
        }
    }
}
