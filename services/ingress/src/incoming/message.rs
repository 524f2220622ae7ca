//! Converts a trigger message from NATS into a scheduler command.

use async_nats::header::NATS_MESSAGE_ID;
use stepwell_bus::nats::StoredMessage;
use stepwell_bus::subjects;
use stepwell_model::messages::Trigger;
use stepwell_model::{
    Code, Digest, Document, Fingerprint, Limits, LookupResult, Name, Refusal, Timestamp, TriggerMessage, Value, shorten,
};

use super::{Incoming, TriggerInfo, check_size};

pub(crate) async fn command(
    limits: &Limits,
    organization: &Name,
    stream_created_at: Timestamp,
    message: &StoredMessage,
) -> Trigger {
    let event = message.subject.strip_prefix(&subjects::triggers(organization)).unwrap_or_default();
    let event = Name::from(shorten(event.to_owned(), 256));
    let headers = message.headers.iter();
    let headers =
        headers.flat_map(|(name, values)| values.iter().map(move |value| (name.as_ref(), value.as_str().as_bytes())));
    let headers = super::headers(headers);
    let id = message.headers.get(NATS_MESSAGE_ID).filter(|id| !id.as_str().is_empty());
    let read = async {
        check_size("the message", message.payload.len(), limits)?;
        check_not_redirected(&message.payload)?;
        Incoming::event(&headers, &message.payload).await
    };
    let read = read.await;
    let trace = super::trace(&headers);
    let body = match &read {
        Ok(read) => Document::new(read.input.clone()),
        Err(_) => Document { value: Value::Inline(message.payload.clone()), outline: None },
    };
    let cloud_event = read.as_ref().ok().and_then(|read| read.cloud_event.as_ref());
    let trigger = TriggerInfo { event: Some(&event), headers, cloud_event, ..Default::default() }.value();
    // The message id becomes an idempotency key, because NATS forgets ids after two minutes or when it restarts.
    let key = id.map(|id| Digest::of(&[b"message id", organization.as_bytes(), id.as_str().as_bytes()]));
    let key = read.as_ref().ok().and_then(|read| read.key(organization, &event)).or(key);
    let json = read.as_ref().map_or(&message.payload, |read| &read.input);
    let fingerprint = key.map(|_| Fingerprint::of_event(&event, json));
    Trigger {
        fingerprint,
        organization: organization.clone(),
        published_at: message.published,
        message: TriggerMessage { stream: stream_created_at, sequence: message.sequence },
        trigger,
        event,
        body,
        key,
        lookup_result: LookupResult::default(),
        trace,
        fault: read.err(),
    }
}

/// NATS does not check reply subjects against permissions, so a publisher can have its acknowledgements sent to the
/// trigger subject of another organization.
fn check_not_redirected(payload: &[u8]) -> Result<(), Refusal> {
    #[derive(serde::Deserialize)]
    struct Acknowledgement {
        stream: String,
        #[serde(rename = "seq")]
        _sequence: u64,
    }
    let looks_like_acknowledgement = payload.starts_with(b"{\"stream\":") || payload.starts_with(b"{\"error\":");
    if looks_like_acknowledgement
        && let Ok(Acknowledgement { stream, .. }) = serde_json::from_slice(payload)
        && stream.starts_with(&subjects::triggers_stream(""))
    {
        let message = "the message is NATS's acknowledgement of another trigger message";
        return Err(Refusal::new(Code::InvalidRequest, message));
    }
    Ok(())
}
