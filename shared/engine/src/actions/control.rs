//! An operator's actions on a run: cancel, terminate, pause, resume and release.

use stepwell_model::messages::Control;
use stepwell_model::{Code, Ending, Failure, HistoryEventKind, Rejection, RunId, Target};

use crate::Decider;
use crate::runs::ending::{Stop, cancelled};
use crate::runs::start::Cause;

impl Decider<'_> {
    pub(crate) fn control(
        &mut self,
        target: &Target,
        control: Control,
        reason: Option<String>,
        cause: &Cause,
    ) -> Result<RunId, Rejection> {
        let id = self.open_target(target, cause)?;
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let message = |verb| format!("{verb} by {}{reason}", cause.origin_ref);
        let paused = self.run(id).state().paused;
        match control {
            Control::Cancel => self.stop(vec![(id, Stop::Cancel(cancelled(message("cancelled"))))]),
            Control::Terminate => {
                let failure = Failure::new(Code::Terminated, "Terminated", message("terminated"));
                self.end(id, Ending::Terminated(Box::new(failure)));
            }
            Control::Pause if !paused => self.append_history(id, [HistoryEventKind::Paused]),
            Control::Resume if paused => self.append_history(id, [HistoryEventKind::Resumed]),
            Control::Pause | Control::Resume => {}
            Control::Release => self.release(id)?,
        }
        Ok(id)
    }
}
