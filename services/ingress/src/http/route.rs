//! The description of one API route, and the checks that surround its handler.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::request::api_request::check_idempotency_key;
use super::request::auth::{RequiredAccess, authorize};
use super::request::input::IngressState;
use super::response::error::ApiResult;
use super::response::masking::{self, ResponseContent};
use crate::Ingress;

pub struct Route {
    pub method: Method,
    pub path: String,
    pub need: RequiredAccess,
    pub(super) handler: MethodRouter<Arc<Ingress>>,
    pub(super) id: String,
    pub(super) summary: &'static str,
    pub(super) parts: Vec<Described>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Query,
    Body,
    Response(StatusCode),
    /// Server-sent events.
    Events,
}

pub(super) type Described = (Part, fn(&mut SchemaGenerator) -> Schema);

impl Part {
    pub fn of<T: JsonSchema>(self) -> Described {
        (self, if self == Self::Query { T::json_schema } else { SchemaGenerator::subschema_for::<T> })
    }
}

/// Wraps a handler so that the caller's key is checked before it, and secrets are masked after it.
pub(super) fn guarded<T: 'static>(
    method: Method,
    need: RequiredAccess,
    content: ResponseContent,
    handler: impl Handler<T, Arc<Ingress>>,
) -> MethodRouter<Arc<Ingress>> {
    let guarded = move |State(ingress): IngressState, mut request: Request| async move {
        let caller = authorize(request.headers(), &ingress, need).await?;
        if request.method() != Method::GET {
            check_idempotency_key(request.headers())?;
        }
        let tenant = caller.tenant.clone();
        let reader = masking::reader(caller.key.role);
        request.extensions_mut().insert(caller);
        let response = handler.call(request, ingress.clone()).await;
        ApiResult::Ok(masking::mask(&ingress, &tenant, reader, content, response).await?)
    };
    on(method.try_into().expect("the method is a standard one"), guarded)
}
