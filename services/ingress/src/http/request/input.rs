//! Extractors and checks for the parts of a request. They report errors in the API's own format.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Query, RawPathParams, State};
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepwell_model::messages::Listing;
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Cursor, Name, Refusal, Target, check_length};
use tokio::time::Instant;

use crate::http::response::error::ApiError;
use crate::incoming::{invalid, parse_json};
use crate::reads::no_such_run;
use crate::{Ingress, Tenant};

pub(crate) const WAIT_MAX: Duration = Duration::from_secs(30);
const REMARK_BYTES_MAX: usize = 1000;
const LABEL_BYTES_MAX: usize = 200;
const PAGE_LENGTH: usize = 50;
const PAGE_LENGTH_MAX: usize = 1000;

/// The state that every handler can ask for.
pub(crate) type IngressState = State<Arc<Ingress>>;

/// The parsed query string.
pub(crate) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        // A form sends `status=` for a filter that is not set.
        let pairs: Vec<&str> =
            parts.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.ends_with('=')).collect();
        let uri = format!("/?{}", pairs.join("&")).parse().map_err(|_| invalid("the query is not valid"))?;
        Ok(Self(Query::try_from_uri(&uri).map_err(|rejection| invalid(rejection.body_text()))?.0))
    }
}

async fn path_part(parts: &mut Parts, name: &str) -> Result<Option<String>, Refusal> {
    let all = RawPathParams::from_request_parts(parts, &()).await.map_err(|error| invalid(error.body_text()))?;
    // The limit is longer than any name or id, so that truncation cannot produce a name that exists.
    Ok(all.iter().find(|(key, _)| *key == name).map(|(_, text)| stepwell_model::shorten(text.to_owned(), 1100)))
}

/// The `{name}` segment of the path.
pub(crate) struct Segment(pub String);

impl<S: Sync> FromRequestParts<S> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(path_part(parts, "name").await?.unwrap_or_default()))
    }
}

/// The `{name}` and `{part}` segments of the path.
pub(crate) struct Segments(pub Name, pub Name);

impl<S: Sync> FromRequestParts<S> for Segments {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let name = path_part(parts, "name").await?.unwrap_or_default();
        Ok(Self(name.into(), path_part(parts, "part").await?.unwrap_or_default().into()))
    }
}

/// A body that must have no fields. Parsing it refuses any field instead of silently ignoring it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoFields {}

/// The run that the path names, by its id or by its workflow id.
pub(crate) struct RunTarget(pub Target);

impl<S: Sync> FromRequestParts<S> for RunTarget {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(match path_part(parts, "run").await? {
            Some(id) => Target::Run(id.parse().map_err(|_| no_such_run(format_args!("{id:?}")))?),
            None => Target::WorkflowId(path_part(parts, "workflow_id").await?.unwrap_or_default()),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WaitParameter {
    /// How long to wait for the result, such as `10s`. The maximum is 30 seconds.
    pub wait: Option<String>,
}

impl WaitParameter {
    pub fn until(&self) -> Result<Option<Instant>, Refusal> {
        wait_until(self.wait.as_deref(), None)
    }
}

pub(crate) fn wait_until(requested: Option<&str>, default: Option<Span>) -> Result<Option<Instant>, Refusal> {
    let wait = requested.map(parse_duration).transpose().map_err(|error| invalid(format!("wait: {error}")))?;
    Ok(wait.or(default.map(|span| span.0)).map(|wait| Instant::now() + wait.min(WAIT_MAX)))
}

pub(crate) fn page_length(limit: Option<usize>) -> Result<usize, Refusal> {
    let limit = limit.unwrap_or(PAGE_LENGTH);
    if !(1..=PAGE_LENGTH_MAX).contains(&limit) {
        return Err(invalid(format!("limit must be from 1 to {PAGE_LENGTH_MAX}")));
    }
    Ok(limit)
}

impl Tenant {
    pub(crate) async fn requested_listing(
        &self,
        limit: Option<usize>,
        cursor: Option<&str>,
    ) -> Result<Listing, Refusal> {
        self.listing(page_length(limit)?, cursor.map(str::parse::<Cursor>).transpose().map_err(invalid)?).await
    }
}

/// Checks the length of a reason or a comment. Returns `None` if the text is empty.
pub(crate) fn check_remark(what: &str, text: Option<String>) -> Result<Option<String>, Refusal> {
    let text = text.filter(|text| !text.is_empty());
    if let Some(text) = &text {
        check_length(what, text, REMARK_BYTES_MAX).map_err(invalid)?;
    }
    Ok(text)
}

/// Works like [`parse_json`], but requires an object, because serde would also fill a struct from an array.
pub(crate) fn parse_object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    match body.iter().find(|byte| byte.is_ascii_graphic()) {
        Some(b'[') => Err(invalid("the body must be a JSON object")),
        _ => parse_json(body, b"{}"),
    }
}

/// Checks a label, such as an owner or a name, that appears in records and terminals.
pub(crate) fn check_label(what: &str, text: Option<&str>) -> Result<(), Refusal> {
    let Some(text) = text else { return Ok(()) };
    check_length(what, text, LABEL_BYTES_MAX).map_err(invalid)?;
    if text.contains(char::is_control) || text.trim().is_empty() {
        return Err(invalid(format!("{what} must be one line of visible text")));
    }
    Ok(())
}
