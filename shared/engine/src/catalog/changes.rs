//! Changes to workflows: deploys, publishing, pauses, and what is set for test runs and webhooks.

use std::collections::{BTreeMap, BTreeSet};

use stepwell_model::messages::{Deploy, WorkflowChange};
use stepwell_model::{Code, Controls, JournalEvent, Listening, Name, PINS_BYTES_MAX, Position, Refusal, Version};

use crate::Decider;
use crate::catalog::{Workflow, topics_of};

/// This limit keeps an event's idempotency record within one message.
const WORKFLOWS_PER_EVENT_MAX: usize = 500;

impl Decider<'_> {
    pub(crate) fn workflow(&self, organization: &str, name: &str) -> Result<&Workflow, Refusal> {
        self.state.catalog.workflow(organization, name).ok_or_else(|| Refusal::no_such_workflow(name))
    }

    /// Returns the version that a new run gets.
    pub(crate) fn current_version(&self, organization: &str, name: &str, test: bool) -> Result<&Version, Refusal> {
        let workflow = self.workflow(organization, name)?;
        let message = || format!("{name:?} has only a draft; publish it, or start a test run");
        let version = if test { Some(workflow.draft()) } else { workflow.published() };
        version.ok_or_else(|| Refusal::new(Code::WorkflowNotFound, message()))
    }

    pub(crate) fn deploy(&mut self, organization: Name, deploy: Deploy) -> Result<(), Refusal> {
        let Deploy { mut versions, as_draft, as_published, seen } = deploy;
        let catalog = &self.state.catalog;
        versions.retain(|new| {
            catalog.workflow(&organization, &new.definition.name).is_none_or(|old| {
                (as_draft && old.controls.draft != new.id)
                    || (as_published && old.published().is_none_or(|old| old.id != new.id))
            })
        });
        for Version { id, definition, .. } in &versions {
            self.check_unchanged(&organization, &definition.name, seen)?;
            // The version and its code may have been dropped since the sender read it.
            if !as_draft && catalog.version(&organization, &definition.name, id).is_none() {
                return Err(Refusal::no_such_version(&definition.name, id));
            }
        }
        if as_published {
            self.check_fan_out(&organization, &versions)?;
        }
        let mut limited = Vec::new();
        for version in versions {
            if as_draft {
                self.make_draft(&organization, &version);
            }
            if as_published && self.publish(&organization, &version) {
                limited.push(version.definition.name);
            }
        }
        if !limited.is_empty() {
            self.requeue(&organization, &limited);
        }
        Ok(())
    }

    fn make_draft(&mut self, organization: &Name, version: &Version) {
        let workflow = &version.definition.name;
        if self.state.catalog.version(organization, workflow, &version.id).is_none() {
            let organization = organization.clone();
            let version = Box::new(version.clone());
            self.emit(JournalEvent::VersionAdded { organization, version, at: self.context.now });
        }
        let token = version.definition.webhook.as_ref().map(|_| (self.context.random)());
        self.set_controls(organization, workflow, |controls| {
            controls.draft = version.id.clone();
            controls.webhook_token = controls.webhook_token.or(token);
        });
    }

    /// Publishes a version, and returns whether that changed the workflow's concurrency limit or throttle.
    fn publish(&mut self, organization: &Name, version: &Version) -> bool {
        let workflow = &version.definition.name;
        let old = self.state.catalog.published(organization, &version.definition.name);
        let limits = |version: &Version| (version.definition.concurrency.clone(), version.definition.throttle.clone());
        let changes_limits = old.is_some_and(|old| limits(old) != limits(version));
        if old.is_none_or(|old| old.id != version.id) {
            let organization = organization.clone();
            let workflow = workflow.clone();
            let version = version.id.clone();
            let at = self.context.now;
            self.change_catalog(JournalEvent::VersionPublished { organization, workflow, version, at });
        }
        changes_limits
    }

    pub(crate) fn change_workflow(
        &mut self,
        organization: &Name,
        name: &Name,
        change: WorkflowChange,
    ) -> Result<(), Refusal> {
        let workflow = self.workflow(organization, name)?;
        let invalid = |why| Refusal::new(Code::InvalidRequest, why);
        match change {
            WorkflowChange::SetOff(off) => self.set_controls(organization, name, |controls| controls.off = off),
            WorkflowChange::SetPaused(paused) if paused == workflow.paused => {}
            WorkflowChange::SetPaused(paused) => {
                let workflow = name.clone();
                self.change_catalog(JournalEvent::WorkflowPaused {
                    organization: organization.clone(),
                    workflow,
                    paused,
                });
                self.requeue(organization, paused.then(|| name.clone()).as_slice());
            }
            WorkflowChange::Listen(Some(_)) if workflow.is_live() => {
                let message =
                    format!("{name:?} is live, so its triggers start production runs; turn it off or pause it");
                return Err(Refusal::new(Code::WorkflowLive, message));
            }
            WorkflowChange::Listen(Some(_)) if workflow.draft().definition.triggers.is_empty() => {
                return Err(invalid(format!(
                    "the draft of {name:?} has no event, webhook, error or runFinished trigger"
                )));
            }
            WorkflowChange::Listen(time) => {
                let listening = time.map(|time| Listening { run_id: self.new_id(), until: self.context.now + time });
                self.set_controls(organization, name, |controls| controls.listening = listening);
            }
            WorkflowChange::ReplaceWebhookUrl if workflow.controls.webhook_token.is_none() => {
                return Err(invalid(format!("{name:?} has no webhook")));
            }
            WorkflowChange::ReplaceWebhookUrl => {
                let token = (self.context.random)();
                self.set_controls(organization, name, |controls| {
                    controls.webhook_token = Some(token);
                    controls.webhook_unconfirmed = false;
                });
            }
            WorkflowChange::Pin { step, output: json } => {
                let mut pins = workflow.pins.clone();
                pins.remove(&step);
                pins.extend(json.map(|json| (step, json)));
                let bytes: usize = pins.iter().map(|(step, json)| step.len() + json.len() + 16).sum();
                if bytes > PINS_BYTES_MAX {
                    let message = format!("limit pinnedBytes={PINS_BYTES_MAX} was reached by {bytes} bytes in all");
                    return Err(Refusal::new(Code::PayloadTooLarge, message));
                }
                self.emit(JournalEvent::OutputsPinned {
                    organization: organization.clone(),
                    workflow: name.clone(),
                    pins,
                });
            }
        }
        Ok(())
    }

    pub(crate) fn set_controls(&mut self, organization: &Name, workflow: &Name, change: impl FnOnce(&mut Controls)) {
        let before = &self.workflow(organization, workflow).expect("it has a version").controls;
        let mut controls = before.clone();
        change(&mut controls);
        if controls != *before {
            self.emit(JournalEvent::WorkflowSet {
                organization: organization.clone(),
                workflow: workflow.clone(),
                controls,
            });
        }
    }

    /// Refuses a change if the workflow has changed since `seen`, so that a late command cannot undo a newer one.
    pub(crate) fn check_unchanged(&self, organization: &str, workflow: &str, seen: Position) -> Result<(), Refusal> {
        match self.state.catalog.workflow(organization, workflow) {
            Some(found) if found.changed_in > seen => Err(Refusal::concurrent_change(format_args!("{workflow:?}"))),
            _ => Ok(()),
        }
    }

    fn check_fan_out(&self, organization: &str, versions: &[Version]) -> Result<(), Refusal> {
        let mut listeners = BTreeMap::<&Name, BTreeSet<&Name>>::new();
        for version in versions {
            for topic in topics_of(version) {
                let before = || self.state.catalog.listeners(organization, topic).map(|(name, _)| name).collect();
                listeners.entry(topic).or_insert_with(before).insert(&version.definition.name);
            }
        }
        match listeners.iter().find(|(_, workflows)| workflows.len() > WORKFLOWS_PER_EVENT_MAX) {
            None => Ok(()),
            Some((event, _)) => Err(Refusal::new(
                Code::InvalidWorkflow,
                format!("limit workflowsPerEvent={WORKFLOWS_PER_EVENT_MAX} was reached by the event {event:?}"),
            )),
        }
    }
}
