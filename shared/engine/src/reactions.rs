//! Error and run-finished triggers. They fire in the commit that ends the run, so none is lost or repeated.

use stepwell_model::action::Evidence;
use stepwell_model::{ANY_WORKFLOW, Code, Document, Ending, Lineage, Name, RunId, Topic, Value};

use crate::Decider;
use crate::start::Cause;

impl Decider<'_> {
    /// Fires the triggers that watch a run which has just ended, and whose work no successor takes over.
    pub(crate) fn react_to_end(&mut self, id: RunId) {
        let run = self.run(id);
        let watched = self.state.catalog.may_watch_ends(&run.organization);
        let Some(body) = watched.then(|| run.announcement()).flatten().map(Document::new) else { return };
        let failed = match run.ending() {
            Some(Ending::Terminated(why)) => why.code != Code::Terminated,
            ending => matches!(ending, Some(Ending::Failed(_) | Ending::TimedOut(_))),
        };
        let (organization, workflow, trace) = (run.organization.clone(), run.workflow.clone(), run.trace);
        let Lineage { workflows, caught_by_any } = run.terms().lineage.clone().through(&workflow);

        // A workflow gets one run for an end, however many of its triggers match.
        let mut told = workflows.clone();
        let names = [Some(&*workflow), (!caught_by_any).then_some(ANY_WORKFLOW)].into_iter().flatten();
        for topic in
            names.flat_map(|name| [failed.then_some(Topic::Error(name)), Some(Topic::RunFinished(name))]).flatten()
        {
            let ((kind, watched), name) = (topic.parts(), topic.name());
            let trigger = Value::Inline(serde_json::json!({ kind: workflow }).to_string().into());
            let lineage =
                Lineage { workflows: workflows.clone(), caught_by_any: caught_by_any || watched == ANY_WORKFLOW };
            let cause = Cause { trace, lineage, ..Cause::of_topic(&organization, &name, trigger, Evidence::default()) };
            let firings = self.firings(&name, &body, &cause, |other: &Name| !told.contains(other));
            let mut firings = firings.expect("values that are here need no evidence");
            firings.list.iter_mut().for_each(|firing| firing.launch.unlined = true);
            told.extend(firings.list.iter().map(|firing| firing.launch.workflow.clone()));
            let reach = self.fire_all(firings, &cause);
            for started in reach.receipt.runs.iter().filter(|_| reach.receipt.created) {
                self.pass_on_need_of_release(id, *started);
            }
            self.keep_refused(&name, &body.value, &reach, &cause);
        }
    }
}
