//! Disables the credentials of a backup until they are confirmed, because any of them may have been revoked or replaced
//! after the backup was made.

use stepwell_model::{JournalEvent, Snapshot};

pub const ADVICE: &str = "The restored API keys, webhook URLs and NATS passwords do not work until an admin confirms them. \
    Once the services are up, get a new key with `stepwell credentials recover`, and review them with `stepwell credentials`.";

/// Marks each API key, webhook URL and NATS password as unconfirmed.
pub fn mark_credentials_unconfirmed(snapshot: &mut Snapshot) {
    let changed: Vec<JournalEvent> = snapshot.settings().filter_map(unconfirmed).collect();
    for event in &changed {
        snapshot.apply(event);
    }
}

fn unconfirmed(event: &JournalEvent) -> Option<JournalEvent> {
    let mut event = event.clone();
    match &mut event {
        JournalEvent::KeyAdded(key) => key.unconfirmed = true,
        JournalEvent::NatsUserSet(user) => user.unconfirmed = true,
        JournalEvent::WorkflowSet { controls, .. } if controls.webhook_token.is_some() => {
            controls.webhook_unconfirmed = true
        }
        _ => return None,
    }
    Some(event)
}
