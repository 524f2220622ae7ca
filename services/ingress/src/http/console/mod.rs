//! Serves the web console's files. The console is an ordinary client of the API, and has no other access to the engine.

mod sign_in;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{MethodRouter, get, post};

use crate::Ingress;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "base.css",
    "dom.js",
    "forms.js",
    "icon.svg",
    "main.js",
    "pages.css",
    "pages/access.js",
    "pages/approvals.js",
    "pages/batches.js",
    "pages/dead-letters.js",
    "pages/flow-editor.js",
    "pages/flow-graph.js",
    "pages/overview.js",
    "pages/restored-credentials.js",
    "pages/run-actions.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/timeline.js",
    "pages/workflow.js",
    "pages/workflows.js",
    "parts.js",
    "words.js"
];

fn file(name: &str, text: &'static str) -> MethodRouter<Arc<Ingress>> {
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text).into_response())
}

pub(crate) fn routes() -> Router<Arc<Ingress>> {
    let page = file("index.html", include_str!("../../../console/index.html"));
    let mut router = Router::new();
    for (name, text) in FILES {
        router = router.route(&format!("/console/assets/{name}"), file(name, text));
    }
    for path in ["/console", "/console/", "/console/{*page}"] {
        router = router.route(path, page.clone());
    }
    router
        .route("/", get(async || Redirect::temporary("/console/runs")))
        .route("/console/session", post(sign_in::sign_in).delete(sign_in::sign_out))
        .route("/console/ticket", post(sign_in::ticket))
}
