//! `fetch` against a real server.

use serde_json::{Value, json};
use stepwell_testbed::Ledger;

use crate::dev;

/// Returns a socket and the URL of its loopback port, which refuses connections until the socket is dropped.
fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn what_the_network_does_decides_whether_a_post_is_repeated() {
    let (dev, ledger, (_socket, closed)) = (dev(&[]).await, Ledger::start().await, closed_port());
    for (path, query, keyed, result, received) in [
        ("/busy", "do=429,200", false, "ok", 2),
        ("/error", "do=500,200", false, "unknown", 1),
        ("/bad-gateway", "do=502,200", false, "unknown", 1),
        ("/gateway-timeout", "do=504,200", false, "unknown", 1),
        ("/error-keyed", "do=504,200", true, "ok", 2),
        ("/dropped", "do=drop,200", false, "unknown", 1),
        ("/dropped-keyed", "do=drop,200", true, "ok", 2),
        ("/hung", "do=hang,200", false, "unknown", 1),
        ("/done-then-lost", &format!("do=303&to={closed}"), false, "not retried", 1),
        ("/moved-then-refused", &format!("do=307&to={closed}"), false, "refused", 6),
        ("/moved-then-dropped", "do=307&to=/elsewhere?do=drop", false, "unknown", 1),
    ] {
        let url = format!("{}{path}?{query}", ledger.url);
        let request = json!({ "url": url, "method": "POST", "keyed": keyed, "options": { "timeout": "2s" } });
        let output = &dev.api.run("requests", json!([request])).await["output"][0];
        assert!(output.as_str().unwrap_or("ok").contains(result), "{path}: {output}");
        assert_eq!(ledger.received(path).len(), received, "{path}");
    }
}

#[tokio::test]
async fn requests_and_redirects_behave_as_in_browsers() {
    let (dev, ledger, other) = (dev(&[]).await, Ledger::start().await, Ledger::start().await);
    let headers = json!({ "Authorization": "secret", "X-Kept": "yes", "Content-Length": "99", "Host": "elsewhere" });
    let post = |path: String| json!({ "url": format!("{}{path}", ledger.url), "method": "POST", "body": "é", "headers": headers });
    let manual = json!({ "url": format!("{}/manual?do=302&to=/never", ledger.url), "redirect": "manual" });
    let endless = json!({ "url": format!("{}/loop?do=302&to=", ledger.url), "options": { "retries": 0 } });
    let requests =
        json!([post("/a?do=303&to=/b".into()), post(format!("/c?do=308&to={}/d", other.url)), manual, endless]);
    let output = &dev.api.run("requests", requests).await["output"];
    assert_eq!(output[0], json!({ "status": 200, "text": "1", "redirected": true }));
    assert_eq!(
        (&output[2]["status"], &output[3]),
        (&json!(302), &json!("fetch failed: there were more than 20 redirects"))
    );

    let (a, b, d) = (&ledger.received("/a")[0], &ledger.received("/b")[0], &other.received("/d")[0]);
    assert_eq!((a.header("content-length"), a.header("host")), (Some("2"), ledger.url.strip_prefix("http://")));
    assert_eq!((b.method.as_str(), b.body.len(), b.header("authorization")), ("GET", 0, Some("secret")));
    assert_eq!(
        (d.method.as_str(), &d.body[..], d.header("authorization"), d.header("x-kept")),
        ("POST", "é".as_bytes(), None, Some("yes"))
    );
}

#[tokio::test]
async fn addresses_that_are_not_allowed_are_never_reached() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let port = ledger.url.rsplit(':').next().unwrap();
    let get = |url: String| json!({ "url": url, "options": { "retries": 0 } });
    let refused = |result: &Value| result.as_str().is_some_and(|message| message.contains("STEPWELL_EGRESS_ALLOW"));

    let mut strict = dev.executor(&["--egress-allow", ""]).await;
    let hosts = ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"];
    let run =
        dev.api.run("requests", hosts.iter().map(|host| get(format!("http://{host}:{port}/guarded"))).collect()).await;
    assert!(run["output"].as_array().unwrap().iter().all(refused), "{run}");
    assert!(ledger.received("/guarded").is_empty());
    strict.signal(stepwell_testbed::Signal::TERM);
    strict.exit().await;

    let _narrow = dev.executor(&["--egress-allow", "127.0.0.1"]).await;
    let run = dev
        .api
        .run("requests", json!([get(format!("{}/allowed?do=302&to=http://127.0.0.2:{port}/", ledger.url))]))
        .await;
    assert!(refused(&run["output"][0]) && ledger.received("/allowed").len() == 1, "{run}");
}

#[tokio::test]
async fn a_body_larger_than_the_sandbox_can_be_streamed_but_not_held() {
    let (dev, ledger) = (dev(&["--script-memory-limit-mb", "16"]).await, Ledger::start().await);
    let url = format!("{}/?bytes=40000000", ledger.url);
    assert_eq!(dev.api.run("stream", json!(url)).await["output"], 40_000_000);
    let run = dev.api.run("requests", json!([{ "url": url, "options": { "retries": 0 } }])).await;
    assert!(run["output"][0].as_str().unwrap().starts_with("limit scriptMemoryLimitMb=16"), "{run}");
}

#[tokio::test]
async fn the_refund_example_works() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    // The example's paths end up in the query string, so all its requests get the same body, and the third is dropped.
    let api = format!("{}/api?do=200,200,drop&body={{\"amount\":5,\"id\":\"r1\",\"email\":\"a\"}}&path=", ledger.url);
    let run = dev.api.run("refund", json!({ "api": api, "chargeId": "c1" })).await;
    assert_eq!(run["output"], json!({ "refund": "r1", "notified": "perhaps" }));
    assert_eq!(&ledger.received("/api")[1].body[..], br#"{"charge":"c1","amount":5}"#);
}
