//! `fetch` against a server that compresses its responses.

use async_compression::tokio::bufread::{BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use axum::Router;
use axum::routing::get;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::dev;

async fn read_all(mut encoder: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn an_encoded_response_is_decoded_or_fails() {
    const TEXT: &str = "a text that is worth compressing, compressing, compressing: é";
    let (text, twice) = (TEXT.as_bytes(), TEXT.repeat(2));
    let (gzip, zstd) = (read_all(GzipEncoder::new(text)).await, read_all(ZstdEncoder::new(text)).await);
    let bomb = read_all(GzipEncoder::new(&vec![0; 1 << 20][..])).await.repeat(1024);
    let cases: Vec<(&str, Vec<u8>, Result<&str, &str>)> = vec![
        ("gzip", gzip.clone(), Ok(TEXT)),
        ("X-GZip", gzip.clone(), Ok(TEXT)),
        ("gzip", gzip.repeat(2), Ok(&twice)),
        ("deflate", read_all(ZlibEncoder::new(text)).await, Ok(TEXT)),
        ("deflate", read_all(DeflateEncoder::new(text)).await, Ok(TEXT)),
        ("br", read_all(BrotliEncoder::new(text)).await, Ok(TEXT)),
        ("zstd", zstd.repeat(2), Ok(&twice)),
        ("gzip, identity,BR", read_all(BrotliEncoder::new(&gzip[..])).await, Ok(TEXT)),
        ("UTF-8", text.to_vec(), Ok(TEXT)),
        ("br", Vec::new(), Ok("")),
        ("compress", gzip.clone(), Err("its Content-Encoding is \"compress\"")),
        ("gzip", text.to_vec(), Err("while decoding gzip")),
        ("gzip", gzip[..gzip.len() - 12].to_vec(), Err("while decoding gzip")),
        ("zstd", zstd[..zstd.len() - 5].to_vec(), Err("while decoding zstd")),
        ("deflate", read_all(DeflateEncoder::new(text)).await[..20].to_vec(), Err("while decoding deflate")),
        ("br", read_all(BrotliEncoder::new(text)).await[..20].to_vec(), Err("while decoding br")),
        ("br,br,br,br,br,br", gzip.clone(), Err("at most 5")),
        ("gzip, gzip", read_all(GzipEncoder::new(&bomb[..])).await, Err("limit scriptMemoryLimitMb=16")),
    ];
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut routes, mut requests) = (Router::new(), Vec::new());
    for (index, (encoding, body, _)) in cases.iter().enumerate() {
        routes = routes.route(&format!("/{index}"), get(([("content-encoding", *encoding)], body.clone())));
        let url = format!("http://{}/{index}", listener.local_addr().unwrap());
        requests.push(json!({ "url": url, "options": { "retries": 0 } }));
    }
    tokio::spawn(axum::serve(listener, routes).into_future());

    let dev = dev(&["--script-memory-limit-mb", "16"]).await;
    for (request, (encoding, _, expected)) in requests.into_iter().zip(&cases) {
        let output = &dev.api.run("requests", Value::Array(vec![request])).await["output"][0];
        match expected {
            Ok(text) => assert_eq!(output["text"], *text, "{encoding}: {output}"),
            Err(cause) => assert!(output.as_str().is_some_and(|error| error.contains(cause)), "{encoding}: {output}"),
        }
    }
}
