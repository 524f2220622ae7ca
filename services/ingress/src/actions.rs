//! Builds action requests and submits them, performing any lookups and uploads that the scheduler asks for.

use std::time::Duration;

use stepwell_bus::blobs;
use stepwell_model::messages::{Action, ActionRequest, ActionResult, Idempotency, TaskReport};
use stepwell_model::{
    Digest, Document, Fingerprint, LookupRequest, LookupResult, Name, Origin, Refusal, Rejection, RunId, Value,
};

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

const RETRY_DELAY: Duration = Duration::from_millis(100);

impl Tenant {
    /// Builds an action request. `key` is the caller's idempotency key, which may have been used up to a day ago, so it
    /// needs a lookup.
    pub fn action_request(&self, by: Name, key: Option<Digest>, action: Action) -> ActionRequest {
        let id = RunId::generate();
        let lookup_result =
            if key.is_some() { LookupResult::default() } else { LookupResult::of_new(id.into(), self.link.seen()) };
        let organization = self.organization.clone();
        let key = key.unwrap_or(id.into());
        ActionRequest {
            organization,
            id,
            key,
            lookup_result,
            origin: Origin::Api,
            by,
            trace: None,
            batch: None,
            watch: false,
            action,
            idempotency: Idempotency::default(),
        }
    }

    /// Builds an action request that each of `keys` identifies. `fingerprint` is called only if there is a key.
    pub fn idempotent_action_request(
        &self,
        by: Name,
        keys: impl IntoIterator<Item = Digest>,
        action: Action,
        fingerprint: impl FnOnce(&Action) -> Fingerprint,
    ) -> ActionRequest {
        let mut keys = keys.into_iter();
        let Some(key) = keys.next() else { return self.action_request(by, None, action) };
        let other_keys = keys.filter(|other| *other != key).collect();
        let idempotency = Idempotency { fingerprint: Some(fingerprint(&action)), other_keys, retained_until: None };
        ActionRequest { idempotency, ..self.action_request(by, Some(key), action) }
    }
}

impl Ingress {
    /// Sends an action request until the scheduler applies or refuses it.
    pub async fn submit(&self, tenant: &Tenant, mut action_request: ActionRequest) -> Result<ActionResult, Refusal> {
        let bus = &self.bus;
        let Tenant { organization, link } = tenant;
        let send = async {
            for value in values(&mut action_request.action).into_iter().flatten() {
                blobs::offload(bus, organization, value).await;
            }
            let mut lookup_request = action_request
                .lookup_result
                .idempotency_records
                .is_empty()
                .then(|| LookupRequest { idempotency_records: action_request.keys(), ..LookupRequest::default() });
            loop {
                if let Some(lookup_request) = lookup_request.take() {
                    action_request.lookup_result =
                        Box::pin(self.look_up(link.shard(), organization, &[lookup_request])).await?.remove(0);
                }
                match link.send(action_request.clone()).await? {
                    Ok(action_result) => return Ok(Ok(action_result)),
                    Err(Rejection::Refused(refusal)) => return Ok(Err(refusal)),
                    Err(Rejection::LookUp(more)) => lookup_request = Some(more),
                    Err(Rejection::Later) => tokio::time::sleep(RETRY_DELAY).await,
                    Err(Rejection::ByReference) => {
                        if let Action::Emit { body, trigger, .. } | Action::Replay { body, trigger, .. } =
                            &mut action_request.action
                        {
                            self.replace_with_blobs(organization, body, trigger).await;
                        }
                    }
                }
            }
        };
        with_timeout(send).await?
    }

    /// Replaces an event's values with blob references, so that many runs can share them.
    pub async fn replace_with_blobs(&self, organization: &Name, body: &mut Document, trigger: &mut Value) {
        body.keep_readable();
        for value in [&mut body.value, trigger] {
            blobs::store_as_blob(&self.bus, organization, value).await;
        }
    }
}

fn values(action: &mut Action) -> [Option<&mut Value>; 2] {
    match action {
        Action::Start(spec) => [Some(&mut spec.input.value), spec.signal.as_mut().map(|signal| &mut signal.body)],
        Action::Emit { body, trigger, .. }
        | Action::Webhook { body, trigger, .. }
        | Action::Replay { body, trigger, .. } => [Some(&mut body.value), Some(trigger)],
        Action::Signal { signal, .. } => [Some(&mut signal.body), None],
        Action::Update { update, .. } => [Some(&mut update.body), None],
        Action::Task { report: TaskReport::Completed(output), .. } => [Some(output), None],
        _ => [None, None],
    }
}
