//! The forms in which a secret usually appears in text, all of which must be masked.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

/// The text that is shown instead of a secret.
pub const MASK: &str = "***";
/// A shorter part of a secret would match ordinary text.
const PART_BYTES_MIN: usize = 4;
/// The punctuation that each kind of URL encoding leaves unescaped.
const UNESCAPED: [&str; 10] = [
    "-._~",                         // RFC 3986
    "-._*",                         // a form
    "-._~!*()'",                    // encodeURIComponent
    "-._~!*()",                     // encodeURIComponent, in a query
    "-._~!*();/?:@&=+$,#'",         // encodeURI
    "-._~!*();/?:@&=+$,#",          // encodeURI, in a query
    "-._~!*();/?:@&=+$,%[]\\^`{|}", // a query
    "-._~!*();/?:@&=+$,%[]'^|",     // a path
    "-._~!*();/?:@&=+$,%[]'|",      // a path, by newer rules
    "-._~!*()&+$,%'",               // a user or password
];

/// Returns the secret itself, and its forms after URL escaping, JSON escaping and base64 encoding.
pub fn secret_forms(secret: &str) -> BTreeSet<String> {
    let mut forms = BTreeSet::new();
    // Headers lose the space around a value, URLs lose their fragment, and host names lose their case.
    let before_fragment = secret.split('#').next().unwrap_or(secret);
    let mut parts = vec![secret.trim().to_owned(), before_fragment.to_owned(), secret.to_lowercase()];
    parts.extend(base64_forms(secret));
    parts.retain(|part| part.len() >= PART_BYTES_MIN);
    let json = json_escaped(secret);
    parts.extend([secret.to_owned(), json.replace('/', "\\/"), json_escaped(&json), json]);
    for part in BTreeSet::from_iter(parts) {
        for unescaped in UNESCAPED {
            let escaped = url_escaped(&part, unescaped);
            forms.extend([escaped.replace("%20", "+"), escaped]);
        }
        forms.insert(part);
    }
    forms.remove("");
    forms
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn url_escaped(text: &str, unescaped: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || unescaped.as_bytes().contains(&byte) {
            escaped.push(byte.into());
        } else {
            write!(escaped, "%{byte:02X}").expect("a string takes any text");
        }
    }
    escaped
}

/// Returns the secret's base64 forms, both alone and inside a longer text. Inside a text, the digits depend on the
/// secret's offset in a group of three bytes.
fn base64_forms(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for alphabet in [STANDARD, URL_SAFE_NO_PAD] {
        forms.push(alphabet.encode(secret));
        for before in 0..3 {
            let digits = alphabet.encode([&[0; 2][..before], secret.as_bytes()].concat());
            // The digits at the secret's edges are left out, because they also have bits of the neighbouring bytes.
            let own = (before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6;
            forms.extend(digits.get(own).map(str::to_owned));
        }
    }
    forms
}
