//! Requests to webhooks. An ingress checks their URL and signature against what it has read here.

use stepwell_model::messages::OpenWebhook;
use stepwell_model::{Document, IdempotencyRecord, Name, Position, Refusal, Rejection, RunId, Topic, Webhook};

use crate::runs::start::Cause;
use crate::{Decider, State};

impl State {
    /// Returns the webhook of the version that a request would start.
    fn declared_webhook(&self, organization: &str, name: &str) -> Option<&Webhook> {
        let workflow = self.catalog.workflow(organization, name)?;
        let versions = [workflow.triggered(), Some(workflow.draft()), workflow.published()];
        versions.into_iter().find_map(|version| version?.definition.webhook.as_ref())
    }

    pub(crate) fn webhook(&self, organization: &str, name: &str) -> Option<OpenWebhook> {
        let webhook = self.declared_webhook(organization, name)?.clone();
        let secret = webhook.signature.as_ref().and_then(|signature| self.secrets.get(organization, &signature.secret));
        let controls = &self.catalog.workflow(organization, name)?.controls;
        Some(OpenWebhook {
            token: controls.webhook_token?,
            unconfirmed: controls.webhook_unconfirmed,
            webhook,
            encrypted_secret: secret.and_then(|(secret, _)| secret.encrypted.clone()),
        })
    }
}

impl Decider<'_> {
    /// Refuses a request if the URL, secret or workflow has changed since the ingress checked it at position `seen`.
    pub(crate) fn check_webhook(&self, organization: &Name, workflow: &Name, seen: Position) -> Result<(), Refusal> {
        // An ingress that has outlived the restore may still remember the URL.
        if self.state.catalog.workflow(organization, workflow).is_some_and(|found| found.controls.webhook_unconfirmed) {
            return Err(Refusal::concurrent_change("the webhook's URL"));
        }
        let signature =
            self.state.declared_webhook(organization, workflow).and_then(|webhook| webhook.signature.as_ref());
        match signature.and_then(|signature| self.state.secrets.get(organization, &signature.secret)) {
            Some((_, changed_in)) if *changed_in > seen => Err(Refusal::concurrent_change("the webhook's secret")),
            _ => self.check_unchanged(organization, workflow, seen),
        }
    }

    pub(crate) fn handle_webhook(
        &mut self,
        id: RunId,
        workflow: &Name,
        body: &Document,
        cause: Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        // A webhook's caller is refused when the queue is full, like the caller of any other HTTP start.
        self.fire_one(
            id,
            (&Topic::Webhook(workflow).name(), workflow),
            body,
            &Cause { queues_when_full: false, ..cause },
        )
    }
}
