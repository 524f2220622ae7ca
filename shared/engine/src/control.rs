//! What an operator does to a run: stopping it, pausing it, and doing it again.

use stepwell_model::action::{Control, NotDone, Redo, Target};
use stepwell_model::{
    Acceptance, Code, Document, Ending, FactKind, Failure, Inheritance, LineKeys, Origin, Receipt, Refusal, RunId,
    Terms, VersionChoice,
};

use crate::Decider;
use crate::chain::Successor;
use crate::ending::{Stop, cancelled};
use crate::start::{Cause, in_use, replaced_by};

impl Decider<'_> {
    pub(crate) fn control(
        &mut self,
        target: &Target,
        control: Control,
        reason: Option<String>,
        cause: &Cause,
    ) -> Result<RunId, NotDone> {
        let id = self.open_target(target, cause)?;
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let (message, paused) = (|verb| format!("{verb} by {}{reason}", cause.origin_ref), self.run(id).ties().paused);
        match control {
            Control::Cancel => self.stop(vec![(id, Stop::Cancel(cancelled(message("cancelled"))))]),
            Control::Terminate => {
                let failure = Failure::new(Code::Terminated, "Terminated", message("terminated"));
                self.end(id, Ending::Terminated(Box::new(failure)));
            }
            Control::Pause => self.note(id, (!paused).then_some(FactKind::Paused)),
            Control::Resume => self.note(id, paused.then_some(FactKind::Resumed)),
        }
        Ok(id)
    }

    /// A reset takes the place of a run that is still open. A re-run goes beside it, unless they would share an id.
    pub(crate) fn redo(&mut self, id: RunId, redo: Redo, cause: &Cause) -> Result<Receipt, NotDone> {
        let Redo { run: old, mut acceptance, memo, version, keeps, ended_at } = redo;
        // The sender has checked this too, but the store may have deleted what it read before its command got here.
        if self.state.open_run(old).is_none()
            && !self.context.limits.retention.keeps_payload(Some(ended_at), self.context.now)
        {
            Err(Refusal::payload_expired(old))?;
        }
        let replaces = keeps.is_some() && self.state.open_run(old).is_some();
        if let Some(workflow_id) = &acceptance.workflow_id
            && let Some(open) = self.open_with_id(&cause.organization, workflow_id)
            && !(replaces && open == old)
        {
            Err(in_use(workflow_id, open))?;
        }
        self.check_room(cause)?;
        let current = self.current_version(&cause.organization, &acceptance.workflow, acceptance.is_test())?;
        let before = self.state.catalog.version(&cause.organization, &acceptance.workflow, &acceptance.version);
        if version == VersionChoice::Published {
            let unnamed = before.and_then(|it| it.definition.unnamed_steps).zip(current.definition.unnamed_steps);
            if keeps.is_some() && unnamed.is_some_and(|(before, now)| before != now) {
                let message = format!(
                    "the flow's steps with no id have moved since run {old}, so one could get the result of another; \
                     give each step an id, and to those that have run the name that they have there, such as `http 1`"
                );
                Err(Refusal::new(Code::InvalidWorkflow, message).about(old))?;
            }
            acceptance.version = current.id.clone();
        } else if before.is_none() {
            let message = format!("the version {} of run {old} is gone; use the published one", acceptance.version);
            Err(Refusal::new(Code::WorkflowNotFound, message).about(old))?;
        }
        let earlier = *acceptance.terms.take().unwrap_or_default();
        let (declared, input) = (&current.definition, acceptance.source.input.clone());
        // An input that travels by reference cannot be read here.
        let keys =
            self.line_keys(declared, &Document { value: input, outline: None }, cause).unwrap_or(earlier.keys.clone());
        let keys = match earlier.test || (replaces && earlier.keys.unlined) {
            true => LineKeys::UNLINED,
            false => LineKeys { exempt: replaces && earlier.keys.exempt, ..keys },
        };
        self.check_lines(&acceptance.workflow, &keys, replaces.then_some(old), cause)?;
        let mut terms =
            Terms { given: earlier.given, keys, test: earlier.test, lineage: earlier.lineage, ..Terms::default() };
        // A cron goes on in the run that followed the old one, and must not go on twice.
        terms.given.cron.take_if(|_| !replaces);
        match keeps {
            None => acceptance.source.seed = (self.context.random)(),
            Some(keeps) => {
                terms.first_run = Some(earlier.first_run.unwrap_or(old));
                terms.original_run = Some(earlier.original_run.unwrap_or(old));
                (terms.previous_run, terms.retries, terms.parent) = (Some(old), earlier.retries, earlier.parent);
                terms.inherits = Some(Inheritance { from: old, keeps });
                if !replaces {
                    terms.inherited_signals.which = self.signals_for_reset(id, old, &acceptance, &cause.evidence)?;
                }
            }
        }
        let acceptance =
            Acceptance { origin: Origin::Rerun, origin_ref: old.to_string().into(), trace: cause.trace, ..acceptance };
        if replaces {
            let successor = Box::new(Successor { id, acceptance, terms, memo });
            self.stop(vec![(old, Stop::End(replaced_by(id, "is a reset of it"), Some(successor)))]);
        } else {
            self.accept(id, acceptance, terms, memo);
        }
        let receipt = Receipt::of(id, true);
        self.leave_receipt(Redo::mark(old), &receipt, true);
        Ok(receipt)
    }
}
