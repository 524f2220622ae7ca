//! A workflow's webhook.

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::time::Span;

/// The largest size of a webhook request's body.
pub const WEBHOOK_BYTES_MAX: usize = 5 * crate::MIB;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "{} or an object such as { signature: { scheme, secret } }")]
pub struct Webhook {
    pub signature: Option<Signature>,
    /// How long to wait for the run's response if the caller does not specify a time.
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
    /// The scheme of the Standard Webhooks specification.
    Standard,
    Github,
    Stripe,
}
