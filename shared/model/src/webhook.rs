//! A workflow's webhook.

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::time::Span;

/// Of a request's body.
pub const WEBHOOK_BYTES_MAX: usize = 5 * crate::MIB;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "{} or an object such as { signature: { scheme, secret } }")]
pub struct Webhook {
    pub signature: Option<Signature>,
    /// For a caller that does not say how long it waits.
    pub wait: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as { scheme: \"github\", secret: \"HOOK_SECRET\" }")]
pub struct Signature {
    pub scheme: Scheme,
    /// The name of one of the organization's secrets.
    pub secret: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scheme {
    /// Standard Webhooks.
    Standard,
    Github,
    Stripe,
}
