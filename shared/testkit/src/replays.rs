//! Compares what a run's code does on a replay with what it did before.

use stepwell_model::{Ending, StepId};

/// Up to this many results, a replay follows each result. After that, the number of results must double between
/// replays, which keeps the total time linear.
const REPLAY_EACH_RESULT_UP_TO: usize = 200;

/// The steps that the code has called in one sandbox, and how it ended.
#[derive(Default)]
pub(crate) struct ExecutionTrace {
    pub calls: Vec<StepId>,
    /// For each result that the code received, the number of calls that it had made by then.
    pub calls_at_result: Vec<usize>,
    pub ending: Option<Ending>,
}

fn describe_step(step: &StepId) -> String {
    match step.occurrence {
        1 => format!("step {:?}", step.name),
        occurrence => format!("step {:?} (occurrence {occurrence})", step.name),
    }
}

impl ExecutionTrace {
    pub fn is_due_for_replay(&self, earlier: Option<&Self>) -> bool {
        self.calls_at_result.len() <= REPLAY_EACH_RESULT_UP_TO
            || earlier.is_none_or(|earlier| self.calls_at_result.len() >= 2 * earlier.calls_at_result.len())
    }

    /// Returns an error that describes the first difference. `self` is the replay, which must have caught up with
    /// `earlier`.
    pub fn compare(&self, earlier: &Self) -> Result<(), String> {
        let replayed =
            &self.calls[..self.calls_at_result.get(earlier.calls_at_result.len()).copied().unwrap_or(self.calls.len())];
        let same = replayed.iter().zip(&earlier.calls).take_while(|(one, other)| one == other).count();
        let difference = match (earlier.calls.get(same), replayed.get(same), &earlier.ending) {
            (Some(first), Some(then), _) => {
                format!("it called {} at first, and {} on resume", describe_step(first), describe_step(then))
            }
            (Some(first), None, _) => format!("it called {} at first, but not on resume", describe_step(first)),
            (None, Some(then), _) => format!("it called {} on resume, but not at first", describe_step(then)),
            (None, None, Some(first)) if self.ending.as_ref().map(describe_ending) != Some(describe_ending(first)) => {
                let then = self.ending.as_ref().map_or("did not end".to_owned(), describe_ending);
                format!("it {} at first, and {then} on resume", describe_ending(first))
            }
            (None, None, _) => return Ok(()),
        };
        let after = replayed[..same].last().map(|step| format!(" after {}", describe_step(step))).unwrap_or_default();
        Err(format!(
            "takes another path on resume{after}: {:.500}. Code outside steps must not depend on a variable that a \
             step sets, since a finished step does not run again; return the value from the step",
            difference
        ))
    }
}

fn describe_ending(ending: &Ending) -> String {
    match ending {
        Ending::Completed(None) => "returned nothing".to_owned(),
        Ending::Completed(Some(value)) => format!("returned {}", crate::harness::text_of(value)),
        Ending::ContinuedAsNew(input) => format!("continued with {}", crate::harness::text_of(input)),
        other => format!("failed with {:?}", other.error().map_or("", |error| &error.message)),
    }
}
