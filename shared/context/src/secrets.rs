//! A try's reads of secrets. Facts tell only their names.

use stepwell_model::access::SecretRead;
use stepwell_model::{FactKind, Name, Timestamp, check_secret_name};

use crate::{Handle, News, Owner, RunContext};

impl RunContext {
    pub fn read_secret(&mut self, owner: Owner, name: &str) -> Result<Handle, String> {
        let (owner, operation) = self.start_operation(owner, "a secret", "")?;
        self.reads.insert(operation, (owner, None));
        match check_secret_name(name) {
            Ok(()) => self.output.secrets.push((operation, Name::from(name))),
            Err(message) => self.answer_read(operation, News::Failed(message)),
        }
        Ok(operation)
    }

    pub fn secret_arrived(&mut self, operation: Handle, name: &str, read: SecretRead, now: Timestamp) {
        let news = match read {
            SecretRead::Value(value) => {
                self.masks.add(&value);
                if self.secrets_read.insert(name.into()) {
                    self.record(FactKind::SecretRead(name.into()), now);
                }
                News::Value(value.into())
            }
            SecretRead::Missing => {
                News::Failed(format!("there is no secret named {name:?}; set it with `stepwell secrets set {name}`"))
            }
            SecretRead::Unreadable | SecretRead::Sealed(_) => News::Failed(format!(
                "the secret {name:?} was stored under another STEPWELL_SECRETS_KEY; use that key, or set the secret again"
            )),
            // This is never recorded, since the scheduler takes no report from such a sender either.
            SecretRead::NotHolder => News::Failed("this executor does not hold the run any more".to_owned()),
        };
        self.answer_read(operation, news);
    }

    /// A step may have returned one, so each must go to [`Self::hide`] before the code runs.
    pub fn secrets_read(&self) -> Vec<Name> {
        self.secrets_read.iter().cloned().collect()
    }

    pub fn has_secrets(&self) -> bool {
        !self.secrets_read.is_empty()
    }

    pub fn hide(&mut self, secret: &str) {
        self.masks.add(secret);
    }

    /// Hides the secrets that the code has been given. Call it before the text is shortened.
    pub fn mask(&self, text: String) -> String {
        self.masks.apply(text)
    }

    /// Of a secret or of `state`. Its try may be over.
    pub(crate) fn answer_read(&mut self, operation: Handle, news: News) {
        if let Some((owner, _)) = self.reads.remove(&operation) {
            self.end_operation(owner, operation);
            self.answer(owner, operation, news);
        }
    }
}
