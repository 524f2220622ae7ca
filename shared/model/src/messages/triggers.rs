//! Commands about trigger messages and webhooks.

use serde::{Deserialize, Serialize};

use crate::{Digest, Document, LookupResult, Name, Refusal, Timestamp, Trace, TriggerMessage, Value};

/// Delivers a message from an organization's trigger stream to the scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub organization: Name,
    pub message: TriggerMessage,
    /// When the message was published, by the clock of NATS.
    pub published_at: Timestamp,
    pub event: Name,
    pub body: Document,
    /// What the code of a run that this message starts sees as `run.trigger`.
    pub trigger: Value,
    /// The digest of the message id, if the message has an id.
    pub key: Option<Digest>,
    pub lookup_result: LookupResult,
    pub trace: Option<Trace>,
    /// What the ingress found wrong with the message.
    pub fault: Option<Refusal>,
    /// The fingerprint of the message's content, which is set if `key` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Triggered {
    /// The message started a run, reached a run, or is retained for a wait that may still look back at it.
    #[serde(rename = "Started")]
    Delivered,
    /// The message, or the workflow id that it leads to, is a duplicate.
    #[serde(rename = "Repeated")]
    Repeated,
    /// The `if` of every trigger filtered the message out.
    #[serde(rename = "Filtered")]
    Filtered,
    #[serde(rename = "DeadLetter")]
    DeadLetter,
}

/// Asks for the webhook of an organization's workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWebhook {
    pub organization: Name,
    pub workflow: Name,
}

/// What an ingress checks a webhook request against.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWebhook {
    pub token: Digest,
    pub webhook: crate::Webhook,
    /// The encrypted signing secret, if that secret is set.
    pub encrypted_secret: Option<bytes::Bytes>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}
