//! Confirms credentials that were restored from a backup.

use stepwell_model::messages::{ConfirmCredential, Credential};
use stepwell_model::{ApiKey, JournalEvent, NatsUser};

use crate::Decider;

impl Decider<'_> {
    /// Confirms a credential. Does nothing if the credential has already been confirmed, revoked or replaced, so a late
    /// copy of the command is harmless.
    pub(crate) fn confirm_credential(&mut self, ConfirmCredential { organization, credential }: ConfirmCredential) {
        match credential {
            Credential::ApiKey(hash) => {
                let key = self.state.keys.valid(hash).filter(|key| key.unconfirmed && key.organization == organization);
                if let Some(key) = key.cloned() {
                    self.emit(JournalEvent::KeyAdded(Box::new(ApiKey { unconfirmed: false, ..key })));
                }
            }
            Credential::WebhookUrl(workflow) => {
                if self.state.catalog.workflow(&organization, &workflow).is_some() {
                    self.set_controls(&organization, &workflow, |controls| controls.webhook_unconfirmed = false);
                }
            }
            Credential::NatsPassword => {
                if let Some(user) = self.state.nats_users.get(&organization).filter(|user| user.unconfirmed).cloned() {
                    self.emit(JournalEvent::NatsUserSet(NatsUser { unconfirmed: false, ..user }));
                }
            }
        }
    }
}
