//! Comparing what a run's code does on a replay with what it did before.

use stepwell_model::{Ending, StepId};

/// Up to so many results, a replay follows each. After that their number must double, which keeps the time linear.
const EACH_UP_TO: usize = 200;

/// What the code has done in one sandbox.
#[derive(Default)]
pub(crate) struct Path {
    pub calls: Vec<StepId>,
    /// For each result that the code was given, how many calls it had made by then.
    pub marks: Vec<usize>,
    pub ending: Option<Ending>,
}

fn named(step: &StepId) -> String {
    match step.occurrence {
        1 => format!("step {:?}", step.name),
        occurrence => format!("step {:?} (occurrence {occurrence})", step.name),
    }
}

impl Path {
    pub fn is_due_for_replay(&self, earlier: Option<&Self>) -> bool {
        self.marks.len() <= EACH_UP_TO || earlier.is_none_or(|earlier| self.marks.len() >= 2 * earlier.marks.len())
    }

    /// `self` is the replay, which must have caught up.
    pub fn compare(&self, earlier: &Self) -> Result<(), String> {
        let again = &self.calls[..self.marks.get(earlier.marks.len()).copied().unwrap_or(self.calls.len())];
        let same = again.iter().zip(&earlier.calls).take_while(|(one, other)| one == other).count();
        let difference = match (earlier.calls.get(same), again.get(same), &earlier.ending) {
            (Some(first), Some(then), _) => {
                format!("it called {} at first, and {} on resume", named(first), named(then))
            }
            (Some(first), None, _) => format!("it called {} at first, but not on resume", named(first)),
            (None, Some(then), _) => format!("it called {} on resume, but not at first", named(then)),
            (None, None, Some(first)) if self.ending.as_ref().map(outline) != Some(outline(first)) => {
                let then = self.ending.as_ref().map_or("did not end".to_owned(), outline);
                format!("it {} at first, and {then} on resume", outline(first))
            }
            (None, None, _) => return Ok(()),
        };
        let after = again[..same].last().map(|step| format!(" after {}", named(step))).unwrap_or_default();
        Err(format!(
            "takes another path on resume{after}: {:.500}. Code outside steps must not depend on a variable that a \
             step sets, since a finished step does not run again; return the value from the step",
            difference
        ))
    }
}

fn outline(ending: &Ending) -> String {
    match ending {
        Ending::Completed(None) => "returned nothing".to_owned(),
        Ending::Completed(Some(value)) => format!("returned {}", crate::harness::text_of(value)),
        Ending::ContinuedAsNew(input) => format!("continued with {}", crate::harness::text_of(input)),
        other => format!("failed with {:?}", other.error().map_or("", |error| &error.message)),
    }
}
