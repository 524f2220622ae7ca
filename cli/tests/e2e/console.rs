//! The web console: its sessions, and its pages in a real browser.

use std::process::Command;

use reqwest::Method;
use serde_json::json;
use stepwell_testbed::{Api, CommandOutput, Ledger};

use crate::checks::{connected, fields, refusal, text, with_role};
use crate::dev;

#[tokio::test]
async fn a_session_needs_both_its_halves_has_its_keys_role_and_ends_with_it() {
    let dev = dev(&[]).await;
    let (api, operator) = (&dev.api, with_role(&dev.api, "operator").await);
    let bare = |method, path: &str| api.http.request(method, format!("{}{path}", api.url));
    let sign_in = async |key: &str| {
        let answer = bare(Method::POST, "/console/session").json(&json!({ "apiKey": key })).send().await.unwrap();
        let cookie = answer.headers()["set-cookie"].to_str().unwrap().to_owned();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict") && !cookie.contains(key), "{cookie}");
        (
            cookie.split(';').next().unwrap().to_owned(),
            text(&answer.json::<serde_json::Value>().await.unwrap()["csrf"]).to_owned(),
        )
    };
    let ((cookie, token), (_, other_token)) = (sign_in(&operator.key).await, sign_in(&api.key).await);
    let post = async |path, cookie: &str, token: &str| {
        Api::send(bare(Method::POST, path).header("cookie", cookie).header("stepwell-csrf", token)).await
    };

    let start = "/v1/workflows/echo/runs";
    assert_eq!(
        fields(&post(start, &cookie, &token).await.1, &["origin", "originRef"]),
        json!(["dashboard", "operator"])
    );
    for (path, cookie, token, expected) in [
        (start, &*cookie, "", 401),
        (start, &*cookie, &*other_token, 401),
        (start, "", &*token, 401),
        ("/console/ticket", &*cookie, &*token, 401),
        ("/v1/deployments", &*cookie, &*token, 403),
    ] {
        assert_eq!(post(path, cookie, token).await.0, expected, "{path}");
    }
    let as_a_form = bare(Method::POST, "/console/session").body(json!({ "apiKey": api.key }).to_string());
    assert_eq!(refusal(&Api::send(as_a_form).await), (400, "INVALID_REQUEST"));
    let worker = json!({ "apiKey": with_role(api, "worker").await.key });
    assert_eq!(refusal(&Api::send(bare(Method::POST, "/console/session").json(&worker)).await), (403, "FORBIDDEN"));

    let keys = api.get("/v1/keys").await;
    let id = text(&keys["keys"].as_array().unwrap().iter().find(|key| key["owner"] == "operator").unwrap()["id"]);
    Api::send(api.request(Method::DELETE, &format!("/v1/keys/{id}"))).await;
    assert_eq!(post(start, &cookie, &token).await.0, 401);
}

#[tokio::test]
async fn runs_are_counted_by_state_under_a_filter() {
    let dev = dev(&[]).await;
    let api = &dev.api;
    for source in ["return 1", "return 2", "throw new Error()"] {
        api.run("evaluate", json!(source)).await;
    }
    api.waits_in(&api.start("evaluate", json!("await step.approval('a')")).await, "a").await;
    api.run("echo", json!(1)).await;
    let counts = api.get("/v1/run-counts?workflow=evaluate").await;
    assert_eq!(["queued", "held", "worked", "failed"].map(|state| &counts[state]["count"]), [0, 1, 2, 1]);

    for workflow in ["echo", "hello"] {
        api.post_json(&format!("/v1/workflows/{workflow}/pause"), json!({})).await;
    }
    futures_util::future::join_all((0..21).map(async |caller| {
        for _ in 0..50 {
            api.start(["echo", "hello"][caller % 2], json!(1)).await;
        }
    }))
    .await;
    assert_eq!(api.get("/v1/run-counts").await["queued"]["exact"], false);
    assert_eq!(api.get("/v1/overview").await["queued"], 1050);
}

/// Runs a group of the tests in `console.mjs`.
async fn in_a_browser(group: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let chromium = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join("chromium"))
        .find(|path| path.exists());
    let has_playwright = std::path::Path::new(folder).join("node_modules/playwright-core").exists();
    let (Some(chromium), true) = (chromium, has_playwright) else {
        return stepwell_cql_node::skip("`chromium` is not on the PATH, or the npm packages are not installed");
    };
    let (mut dev, ledger) = (dev(&[]).await, Ledger::start().await);
    let line = dev.process.logged("Sign in to the console").await;
    let mut node = connected(Command::new("node"), &dev.api);
    node.env("CHROMIUM", chromium).env("LINK", line.rsplit(' ').next().unwrap()).current_dir(folder);
    node.env("LEDGER", &ledger.url);
    CommandOutput::of(node, &["cli/tests/e2e/console.mjs", group]).await.prints("passed");
    assert!(ledger.counts().values().all(|count| *count == 1), "a change was repeated");
}

#[tokio::test]
async fn a_person_starts_watches_approves_and_cancels_runs() {
    in_a_browser("runs").await
}

#[tokio::test]
async fn a_person_finds_an_unknown_effect_and_settles_it() {
    in_a_browser("effects").await
}

#[tokio::test]
async fn a_person_edits_tests_and_publishes_a_flow() {
    in_a_browser("flows").await
}

#[tokio::test]
async fn users_text_stays_text_and_large_values_stay_whole() {
    in_a_browser("values").await
}

#[tokio::test]
async fn an_admin_manages_access_and_a_viewer_only_looks() {
    in_a_browser("access").await
}
