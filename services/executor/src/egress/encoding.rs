//! Decoding a response's body as its `Content-Encoding` says.
//!
//! The body is decoded piece by piece as it is read, so the limit on a run's memory counts the decoded bytes.

use std::io::{self, Cursor};

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use reqwest::{Body, Response, ResponseBuilderExt};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

/// Each decoder has a window of its own, so their number is bounded, as it is in Node.
const LAYERS_MAX: usize = 5;
const PIECE_BYTES: usize = 16 * 1024;
/// 8 MiB, the most that RFC 9659 lets a server use.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;
/// How Brotli's extension for windows of up to 1 GiB begins. It is not valid in HTTP.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
/// Besides `identity`, these are what misconfigured servers and object stores say of bodies that are not encoded.
const NOT_ENCODED: [&str; 7] = ["", "identity", "none", "binary", "utf-8", "utf8", "aws-chunked"];

type Pieces = BoxStream<'static, io::Result<Bytes>>;

/// A body that cannot be decoded fails when it is read, so the status still tells what became of the request.
pub(crate) fn decoded(response: Response) -> Response {
    let encodings = encodings_of(&response);
    if encodings.is_empty() {
        return response;
    }
    let with_url = http::Response::builder().url(response.url().clone()).body(()).expect("it has only a URL");
    let (mut parts, body) = http::Response::<Body>::from(response).into_parts();
    parts.extensions.extend(with_url.into_parts().0.extensions);
    parts.headers.remove(CONTENT_ENCODING);
    parts.headers.remove(CONTENT_LENGTH);

    let mut pieces = body.into_data_stream().map_err(|error| io::Error::other(super::errors::cause(error))).boxed();
    if encodings.len() > LAYERS_MAX {
        let message = format!("it has {} content encodings, and at most {LAYERS_MAX} are decoded", encodings.len());
        pieces = stream::iter([Err(io::Error::other(message))]).boxed();
    } else {
        for encoding in encodings.into_iter().rev() {
            pieces = stream::once(decode(pieces, encoding)).try_flatten().boxed();
        }
    }
    // A body must be `Sync`, which the stream is not.
    let pieces = Mutex::new(pieces);
    let frames = stream::poll_fn(move |context| pieces.lock().poll_next_unpin(context)).map_ok(Frame::data);
    http::Response::from_parts(parts, Body::wrap(StreamBody::new(frames))).into()
}

/// In the order in which the server applied them.
fn encodings_of(response: &Response) -> Vec<String> {
    let mut encodings = Vec::new();
    for header in response.headers().get_all(CONTENT_ENCODING) {
        let header = String::from_utf8_lossy(header.as_bytes()).to_lowercase();
        encodings.extend(header.split(',').map(str::trim).filter(|name| !NOT_ENCODED.contains(name)).map(String::from));
    }
    encodings
}

async fn decode(encoded: Pieces, encoding: String) -> io::Result<Pieces> {
    let mut rest = StreamReader::new(encoded);
    let mut start = Vec::new();
    (&mut rest).take(2).read_to_end(&mut start).await?;
    // Answers to HEAD, and those with status 204 or 304, name an encoding and have no body.
    if start.is_empty() {
        return Ok(stream::empty().boxed());
    }
    let input = Cursor::new(start.clone()).chain(rest);
    let decoder: Box<dyn AsyncRead + Send + Unpin> = match encoding.as_str() {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            Box::new(decoder)
        }
        "deflate" if has_zlib_header(&start) => Box::new(ZlibDecoder::new(input)),
        "deflate" => Box::new(DeflateDecoder::new(input)),
        "br" if start[0] == BROTLI_LARGE_WINDOW => return Err(io::Error::other("it is not valid br")),
        "br" => Box::new(BrotliDecoder::new(input)),
        "zstd" => {
            let mut decoder = ZstdDecoder::with_params(input, &[DParameter::window_log_max(ZSTD_WINDOW_LOG_MAX)]);
            decoder.multiple_members(true);
            Box::new(decoder)
        }
        _ => {
            let message = format!("its Content-Encoding is {encoding:?}; fetch can decode gzip, deflate, br and zstd");
            return Err(io::Error::other(message));
        }
    };
    let pieces = ReaderStream::with_capacity(decoder, PIECE_BYTES)
        .map_err(move |error| io::Error::other(format!("{error} (while decoding {encoding})")))
        .then(async |piece| {
            // A few bytes can expand for a long time, during which the thread must stay free for other runs.
            tokio::task::coop::consume_budget().await;
            piece
        });
    Ok(pieces.boxed())
}

/// `deflate` should have zlib's wrapping, but some servers send the raw form. See RFC 1950.
fn has_zlib_header(start: &[u8]) -> bool {
    matches!(*start, [method, flags] if method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0)
}
