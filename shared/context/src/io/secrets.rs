//! An attempt's reads of secrets. The history records only their names.

use std::collections::BTreeSet;

use stepwell_model::messages::SecretRead;
use stepwell_model::{HistoryEventKind, Name, Timestamp, check_secret_name};

use crate::io::masks::Masks;
use crate::{Handle, IoResult, Owner, RunContext};

#[derive(Default)]
pub(crate) struct Secrets {
    /// The secrets that the run has read, under any claim.
    names: BTreeSet<Name>,
    masks: Masks,
}

impl Secrets {
    pub fn replay_read(&mut self, name: Name) {
        self.names.insert(name);
    }

    pub fn names(&self) -> &BTreeSet<Name> {
        &self.names
    }

    pub fn hide(&mut self, secret: &str) {
        self.masks.add(secret);
    }

    pub fn mask(&self, text: String) -> String {
        self.masks.apply(text)
    }

    pub fn bytes(&self) -> usize {
        self.masks.bytes()
    }
}

impl RunContext {
    pub(crate) fn read_secret(&mut self, owner: Owner, name: &str) -> Result<Handle, String> {
        let (owner, operation) = self.attempts.start_operation(owner, "a secret", "")?;
        self.reads.add(operation, owner, None);
        match check_secret_name(name) {
            Ok(()) => self.outbox.add_secret_read(operation, Name::from(name)),
            Err(message) => self.answer_read(operation, IoResult::Failed(message)),
        }
        Ok(operation)
    }

    pub(crate) fn secret_arrived(&mut self, operation: Handle, name: &str, read: SecretRead, now: Timestamp) {
        let result = match read {
            SecretRead::Value(value) => {
                self.secrets.hide(&value);
                if self.secrets.names.insert(name.into()) {
                    self.record(HistoryEventKind::SecretRead(name.into()), now);
                }
                IoResult::Value(value.into())
            }
            SecretRead::Missing => IoResult::Failed(format!(
                "there is no secret named {name:?}; set it with `stepwell secrets set {name}`"
            )),
            SecretRead::Unreadable | SecretRead::Encrypted(_) => IoResult::Failed(format!(
                "the secret {name:?} was stored under another STEPWELL_SECRETS_KEY; use that key, or set the secret again"
            )),
            // This error is never recorded, since the scheduler accepts no report from an executor that is not the
            // holder.
            SecretRead::NotHolder => IoResult::Failed("this executor does not hold the run any more".to_owned()),
        };
        self.answer_read(operation, result);
    }
}
