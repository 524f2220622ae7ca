//! Reading what callers send, with errors in the API's own form.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Query, RawPathParams};
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepwell_model::action::Target;
use stepwell_model::query::{Cursor, Listing};
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Code, Limits, MIB, Name, Refusal, check_length};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::error::{ApiError, invalid};
use crate::Tenant;
use crate::listen::STALL_TIME;
use crate::reads::no_such_run;

pub(super) const WAIT_MAX: Duration = Duration::from_secs(30);
const REMARK_BYTES_MAX: usize = 1000;
const BODY_TIME: Duration = Duration::from_secs(120);
const SMALL_BODY_BYTES: usize = 64 * 1024;
const BUDGET_BYTES: usize = 512 * MIB;
const PAGE_LENGTH: usize = 50;
const PAGE_LENGTH_MAX: usize = 1000;

/// The query string.
pub(super) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        // A form sends `status=` for a filter that is not set.
        let given: Vec<&str> =
            parts.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.ends_with('=')).collect();
        let uri = format!("/?{}", given.join("&")).parse().map_err(|_| invalid("the query is not valid"))?;
        Ok(Self(Query::try_from_uri(&uri).map_err(|rejection| invalid(rejection.body_text()))?.0))
    }
}

async fn path_part(parts: &mut Parts, name: &str) -> Result<Option<String>, Refusal> {
    let all = RawPathParams::from_request_parts(parts, &()).await.map_err(|error| invalid(error.body_text()))?;
    // Longer than any name or id, so that nothing is cut to one that exists.
    Ok(all.iter().find(|(key, _)| *key == name).map(|(_, text)| stepwell_model::shorten(text.to_owned(), 1100)))
}

/// The path's `{name}`.
pub(super) struct Segment(pub String);

impl<S: Sync> FromRequestParts<S> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(path_part(parts, "name").await?.unwrap_or_default()))
    }
}

/// The path's `{name}` and `{part}`.
pub(super) struct Segments(pub Name, pub Name);

impl<S: Sync> FromRequestParts<S> for Segments {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let name = path_part(parts, "name").await?.unwrap_or_default();
        Ok(Self(name.into(), path_part(parts, "part").await?.unwrap_or_default().into()))
    }
}

/// A body with none, so that a field is refused, and not passed over in silence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoFields {}

/// The run that the path names, by its id or by its workflow id.
pub(super) struct Addressed(pub Target);

impl<S: Sync> FromRequestParts<S> for Addressed {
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
pub(super) struct WaitParameter {
    /// How long to wait for the answer, such as `10s`. At most 30 seconds.
    pub wait: Option<String>,
}

impl WaitParameter {
    pub fn until(&self) -> Result<Option<Instant>, Refusal> {
        wait_until(self.wait.as_deref(), None)
    }
}

pub(super) fn wait_until(asked: Option<&str>, usual: Option<Span>) -> Result<Option<Instant>, Refusal> {
    let wait = asked.map(parse_duration).transpose().map_err(|error| invalid(format!("wait: {error}")))?;
    Ok(wait.or(usual.map(|span| span.0)).map(|wait| Instant::now() + wait.min(WAIT_MAX)))
}

pub(super) fn page_length(limit: Option<usize>) -> Result<usize, Refusal> {
    let limit = limit.unwrap_or(PAGE_LENGTH);
    (1..=PAGE_LENGTH_MAX)
        .contains(&limit)
        .then_some(limit)
        .ok_or_else(|| invalid(format!("limit must be from 1 to {PAGE_LENGTH_MAX}")))
}

impl Tenant {
    pub(super) async fn asked_listing(&self, limit: Option<usize>, cursor: Option<&str>) -> Result<Listing, Refusal> {
        self.listing(page_length(limit)?, cursor.map(str::parse::<Cursor>).transpose().map_err(invalid)?).await
    }
}

/// A reason or a comment.
pub(super) fn remark(what: &str, text: Option<String>) -> Result<Option<String>, Refusal> {
    let text = text.filter(|text| !text.is_empty());
    text.as_ref().map(|text| check_length(what, text, REMARK_BYTES_MAX)).transpose().map_err(invalid)?;
    Ok(text)
}

/// Bounds the memory that large bodies take together.
pub(crate) struct BodyBudget(Arc<Semaphore>);

impl Default for BodyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl BodyBudget {
    /// Keep the permit for as long as the bytes. `too_large` is given a length that the body has at least.
    pub(super) async fn read(
        &self,
        body: Body,
        bytes_max: usize,
        too_large: impl Fn(usize) -> Refusal,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Refusal> {
        let declared = body.size_hint().exact().map(|bytes| bytes as usize);
        let mut pieces = body.into_data_stream();
        let read = async {
            if let Some(declared) = declared.filter(|declared| *declared > bytes_max) {
                return Err(too_large(declared));
            }
            let (mut bytes, mut permit) = (Vec::new(), None);
            let stalled = |_| invalid(format!("no more of the body came for {} s", STALL_TIME.as_secs()));
            while let Some(piece) = tokio::time::timeout(STALL_TIME, pieces.next()).await.map_err(stalled)? {
                let piece = piece.map_err(|error| invalid(format!("the body broke off: {error}")))?;
                let length = bytes.len() + piece.len();
                if length > bytes_max {
                    return Err(too_large(length));
                } else if length > SMALL_BODY_BYTES && permit.is_none() {
                    permit = self
                        .0
                        .clone()
                        .acquire_many_owned(declared.unwrap_or(bytes_max).min(BUDGET_BYTES) as u32)
                        .await
                        .ok();
                }
                bytes.extend_from_slice(&piece);
            }
            Ok((bytes.into(), permit))
        };
        let result =
            tokio::time::timeout(BODY_TIME, read).await.unwrap_or_else(|_| Err(invalid("the body took too long")));
        if result.is_err() {
            // Many clients do not read an answer until they have sent everything, and would see only a reset.
            let rest = pieces.take_while(|piece| std::future::ready(piece.is_ok())).count();
            tokio::spawn(tokio::time::timeout(Duration::from_secs(5), rest));
        }
        result
    }
}

pub(crate) fn check_size(what: &str, bytes: usize, limits: &Limits) -> Result<(), Refusal> {
    if bytes > limits.value_bytes { Err(too_large(what, bytes, limits)) } else { Ok(()) }
}

pub(super) fn too_large(what: &str, bytes: usize, limits: &Limits) -> Refusal {
    let message = format!("limit maxStepOutputBytes={} was reached: {what} has {bytes} bytes", limits.value_bytes);
    Refusal::new(Code::PayloadTooLarge, message)
}

/// A blank body counts as `blank`.
pub(crate) fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8], blank: &'static [u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body = if body.trim_ascii().is_empty() { blank } else { body };
    serde_json::from_slice(body).map_err(|error| match error.is_data() {
        // Once more, since only the slower way names the field.
        true => {
            let named = str::from_utf8(body).ok().and_then(|text| stepwell_model::parse_options::<T>(text).err());
            invalid(format!("the body is not as expected: {}", named.unwrap_or_else(|| error.to_string())))
        }
        false => Refusal::new(Code::InvalidJson, format!("the body is not JSON: {error}")),
    })
}

/// As [`parse_json`], for a body that must be an object: serde would also fill a struct from an array.
pub(super) fn parse_object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    match body.iter().find(|byte| byte.is_ascii_graphic()) {
        Some(b'[') => Err(invalid("the body must be a JSON object")),
        _ => parse_json(body, b"{}"),
    }
}
