//! Error and run-finished triggers. They fire in the commit that ends the run, so none is lost or repeated.

use stepwell_model::{ANY_WORKFLOW, Code, Document, Ending, LookupResult, Name, RunId, Topic, TriggerAncestry, Value};

use crate::Decider;
use crate::runs::start::Cause;

impl Decider<'_> {
    /// Fires the triggers that watch a run which has just ended, and whose work no successor takes over.
    pub(crate) fn react_to_end(&mut self, id: RunId) {
        let run = self.run(id);
        if !self.state.catalog.may_watch_ends(&run.organization) {
            return;
        }
        let Some(body) = run.announcement().map(Document::new) else { return };
        let failed = match run.ending() {
            Some(Ending::Terminated(why)) => why.code != Code::Terminated,
            ending => matches!(ending, Some(Ending::Failed(_) | Ending::TimedOut(_))),
        };
        let organization = run.organization.clone();
        let workflow = run.workflow.clone();
        let trace = run.trace;
        let TriggerAncestry { workflows, matched_any_workflow: caught_by_any } =
            run.parameters().ancestry.clone().through(&workflow);

        // A workflow gets one run for an end, however many of its triggers match.
        let mut excluded = workflows.clone();
        let names = [Some(&*workflow), (!caught_by_any).then_some(ANY_WORKFLOW)].into_iter().flatten();
        let topics = names.flat_map(|name| [failed.then_some(Topic::Error(name)), Some(Topic::RunFinished(name))]);
        for topic in topics.flatten() {
            let ((kind, watched), name) = (topic.parts(), topic.name());
            let trigger = Value::Inline(serde_json::json!({ kind: workflow }).to_string().into());
            let ancestry = TriggerAncestry {
                workflows: workflows.clone(),
                matched_any_workflow: caught_by_any || watched == ANY_WORKFLOW,
            };
            let cause =
                Cause { trace, ancestry, ..Cause::of_topic(&organization, &name, trigger, LookupResult::default()) };
            let firings = self.firings(&name, &body, &cause, |other: &Name| !excluded.contains(other));
            let mut firings = firings.expect("values that are here need no evidence");
            for firing in &mut firings.list {
                firing.launch.skips_queues = true;
            }
            excluded.extend(firings.list.iter().map(|firing| firing.launch.workflow.clone()));
            let delivery = self.fire_all(firings, &cause);
            if delivery.idempotency_record.created {
                for started in &delivery.idempotency_record.runs {
                    self.pass_on_need_of_release(id, *started);
                }
            }
            self.store_refusals(&name, &body.value, &delivery, &cause);
        }
    }
}
