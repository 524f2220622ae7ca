//! Who needs a blob, or the history of an earlier run. Nothing is deleted while it is held.

use serde::{Deserialize, Serialize};
use stepwell_model::{BlobRef, Digest, Fact, Name, Run, RunId, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub organization: Name,
    pub held: Digest,
    pub holder: Digest,
}

impl Hold {
    pub fn on_blob(organization: &Name, blob: BlobRef, holder: Digest) -> Self {
        Self { organization: organization.clone(), held: blob.id, holder }
    }

    pub fn on_run(heir: &Run, earlier: RunId) -> Self {
        Self { organization: heir.organization.clone(), held: earlier.into(), holder: heir.id.into() }
    }

    /// Keeps a run until its unread signals are dealt with.
    pub fn of_leftovers(organization: &Name, run: RunId) -> Self {
        Self { organization: organization.clone(), held: run.into(), holder: run.into() }
    }

    /// A payload is a holder of its own, since it goes before the rest of its run.
    pub fn of_fact<'a>(run: &'a Run, fact: &'a Fact) -> impl Iterator<Item = (Self, BlobRef)> + 'a {
        blobs(fact.kind.values()).map(|blob| {
            // Holders begin with the time of their runs, which lets a store look at the newest first.
            let mut holder = *run.id.0.as_bytes();
            holder[15] ^= u8::from(fact.kind.has_payload());
            (Self::on_blob(&run.organization, blob, RunId::from_bytes(holder).into()), blob)
        })
    }
}

pub fn blobs<'a>(values: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = BlobRef> {
    values.into_iter().filter_map(|value| if let Value::Blob(blob) = value { Some(*blob) } else { None })
}
