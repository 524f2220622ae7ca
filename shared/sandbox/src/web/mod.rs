//! The Web APIs that workflows see: their JavaScript modules and the natives that those modules call.
//!
//! A native keeps no state, and what it returns lives wholly in the QuickJS heap, because that heap is restored from a
//! byte snapshot. `js/web/natives.d.ts` describes each one.

mod hashes;
mod urls;
mod utf8;

use rquickjs::function::Func;

macro_rules! modules {
    ($($file:literal),* $(,)?) => {
        &[$((concat!("web/", $file), include_str!(concat!("../../js/web/", $file)))),*]
    };
}

/// Each module's path and source.
pub(crate) const MODULES: &[(&str, &str)] = modules![
    "abort.js",
    "blob.js",
    "body-stream.js",
    "body.js",
    "bytes.js",
    "clone.js",
    "console.js",
    "crypto.js",
    "encoding.js",
    "entry-list.js",
    "events.js",
    "fetch.js",
    "form-data.js",
    "form-encoding.js",
    "format.js",
    "headers.js",
    "idl.js",
    "inspect.js",
    "request.js",
    "response.js",
    "search-params.js",
    "stream-state.js",
    "streams.js",
    "timers.js",
    "url.js",
];

/// Each global's name and the module that exports it under that name.
pub(crate) const GLOBALS: &[(&str, &str)] = &[
    ("AbortController", "web/abort.js"),
    ("AbortSignal", "web/abort.js"),
    ("Blob", "web/blob.js"),
    ("Event", "web/events.js"),
    ("EventTarget", "web/events.js"),
    ("File", "web/blob.js"),
    ("FormData", "web/form-data.js"),
    ("Headers", "web/headers.js"),
    ("ReadableStream", "web/streams.js"),
    ("Request", "web/request.js"),
    ("Response", "web/response.js"),
    ("TextDecoder", "web/encoding.js"),
    ("TextEncoder", "web/encoding.js"),
    ("URL", "web/url.js"),
    ("URLSearchParams", "web/search-params.js"),
    ("clearInterval", "web/timers.js"),
    ("clearTimeout", "web/timers.js"),
    ("console", "web/console.js"),
    ("crypto", "web/crypto.js"),
    ("fetch", "web/fetch.js"),
    ("setInterval", "web/timers.js"),
    ("setTimeout", "web/timers.js"),
    ("structuredClone", "web/clone.js"),
];

/// Adds the natives to `host`.
pub(crate) fn install<'js>(host: &rquickjs::Object<'js>) -> rquickjs::Result<()> {
    host.set("encodeUtf8", Func::from(utf8::encode))?;
    host.set("decodeUtf8", Func::from(utf8::decode))?;
    host.set("parseUrl", Func::from(urls::parse))?;
    host.set("urlPart", Func::from(urls::part))?;
    host.set("withUrlPart", Func::from(urls::with_part))?;
    host.set("parseQuery", Func::from(urls::parse_query))?;
    host.set("escapeQuery", Func::from(urls::escape_query))?;
    host.set("hash", Func::from(hashes::hash))
}
