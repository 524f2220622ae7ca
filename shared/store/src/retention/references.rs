//! References record who needs a blob or the history of an earlier run. Nothing is deleted while it has a reference.

use serde::{Deserialize, Serialize};
use stepwell_model::{BlobRef, Digest, HistoryEvent, Name, Run, RunId, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub organization: Name,
    /// The id of the blob or run that is needed.
    pub held: Digest,
    /// The id of whatever needs the blob or run.
    pub holder: Digest,
}

impl Reference {
    pub fn on_blob(organization: &Name, blob: BlobRef, holder: Digest) -> Self {
        Self { organization: organization.clone(), held: blob.id, holder }
    }

    pub fn on_run(successor: &Run, earlier: RunId) -> Self {
        Self { organization: successor.organization.clone(), held: earlier.into(), holder: successor.id.into() }
    }

    /// Returns the reference that retains a run until its unread signals are settled.
    pub fn of_unread_signals(organization: &Name, run: RunId) -> Self {
        Self { organization: organization.clone(), held: run.into(), holder: run.into() }
    }

    /// Returns the event's references to blobs. A payload has its own holder id, because it expires before its run
    /// does.
    pub fn of_history_event<'a>(run: &'a Run, event: &'a HistoryEvent) -> impl Iterator<Item = (Self, BlobRef)> + 'a {
        blobs(event.kind.values()).map(|blob| {
            // A holder id starts with the time of its run, which lets a store look at the newest holders first.
            let mut holder = *run.id.0.as_bytes();
            holder[15] ^= u8::from(event.kind.has_payload());
            (Self::on_blob(&run.organization, blob, RunId::from_bytes(holder).into()), blob)
        })
    }
}

pub fn blobs<'a>(values: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = BlobRef> {
    values.into_iter().filter_map(|value| if let Value::Blob(blob) = value { Some(*blob) } else { None })
}
