//! Getting an action carried out, with whatever the scheduler turns out to need for it.

use std::time::Duration;

use stepwell_bus::blobs;
use stepwell_model::action::{Act, Acted, Action, Evidence, Idempotency, NotDone, Wanted};
use stepwell_model::task::TaskReport;
use stepwell_model::{Digest, Document, Fingerprint, Name, Origin, Refusal, RunId, Value};

use crate::reads::patiently;
use crate::{Ingress, Tenant};

const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Tenant {
    /// `key` is the caller's own, and may be a day old.
    pub fn act(&self, by: Name, key: Option<Digest>, action: Action) -> Act {
        let id = RunId::generate();
        let evidence = if key.is_some() { Evidence::default() } else { Evidence::of_new(id.into(), self.link.seen()) };
        let (organization, key) = (self.organization.clone(), key.unwrap_or(id.into()));
        Act {
            organization,
            id,
            key,
            evidence,
            origin: Origin::Api,
            by,
            trace: None,
            batch: None,
            watch: false,
            action,
            idempotency: Idempotency::default(),
        }
    }

    /// For a request that each of `keys` identifies. `fingerprint` is called only if there is one.
    pub fn act_once(
        &self,
        by: Name,
        keys: impl IntoIterator<Item = Digest>,
        action: Action,
        fingerprint: impl FnOnce(&Action) -> Fingerprint,
    ) -> Act {
        let mut keys = keys.into_iter();
        let Some(key) = keys.next() else { return self.act(by, None, action) };
        let other_keys = keys.filter(|other| *other != key).collect();
        let idempotency = Idempotency { fingerprint: Some(fingerprint(&action)), other_keys, kept_until: None };
        Act { idempotency, ..self.act(by, Some(key), action) }
    }
}

impl Ingress {
    pub async fn submit(&self, tenant: &Tenant, mut act: Act) -> Result<Acted, Refusal> {
        let (bus, Tenant { organization, link }) = (&self.bus, tenant);
        let carry_out = async {
            for value in values(&mut act.action).into_iter().flatten() {
                blobs::offload(bus, organization, value).await;
            }
            let mut wanted =
                act.evidence.receipts.is_empty().then(|| Wanted { receipts: act.keys(), ..Wanted::default() });
            loop {
                if let Some(wanted) = wanted.take() {
                    act.evidence = Box::pin(self.look_up(link.shard(), organization, &[wanted])).await?.remove(0);
                }
                match link.send(act.clone()).await? {
                    Ok(acted) => return Ok(Ok(acted)),
                    Err(NotDone::Refused(refusal)) => return Ok(Err(refusal)),
                    Err(NotDone::LookUp(more)) => wanted = Some(more),
                    Err(NotDone::Later) => tokio::time::sleep(ASK_AGAIN).await,
                    Err(NotDone::ByReference) => {
                        if let Action::Emit { body, trigger, .. } | Action::Replay { body, trigger, .. } =
                            &mut act.action
                        {
                            self.refer(organization, body, trigger).await;
                        }
                    }
                }
            }
        };
        patiently(carry_out).await?
    }

    /// For an event that many runs want.
    pub async fn refer(&self, organization: &Name, body: &mut Document, trigger: &mut Value) {
        body.keep_readable();
        for value in [&mut body.value, trigger] {
            blobs::refer(&self.bus, organization, value).await;
        }
    }
}

fn values(action: &mut Action) -> [Option<&mut Value>; 2] {
    match action {
        Action::Start(launch) => [Some(&mut launch.input.value), launch.signal.as_mut().map(|signal| &mut signal.body)],
        Action::Emit { body, trigger, .. }
        | Action::Webhook { body, trigger, .. }
        | Action::Replay { body, trigger, .. } => [Some(&mut body.value), Some(trigger)],
        Action::Signal(_, signal) => [Some(&mut signal.body), None],
        Action::Update(_, update) => [Some(&mut update.body), None],
        Action::Task(_, TaskReport::Completed(output)) => [Some(output), None],
        _ => [None, None],
    }
}
