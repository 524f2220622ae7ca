//! Applies a filter or a schema. The engine checks an inline value itself, and asks the command's sender to check a
//! value that is passed by reference.

use stepwell_model::{Check, Examination, NotDone, Value, Wanted};

use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

/// Checks a value. The outer error asks the sender to do the check, and the inner error says why the value fails.
pub(crate) fn judge(check: &Check, input: &Value, cause: &Cause) -> Result<Result<(), String>, NotDone> {
    let trigger = if matches!(check, Check::Filter(_)) { cause.trigger.as_ref() } else { None };
    match (input, trigger) {
        (Value::Inline(input), None) => Ok(stepwell_checks::judge(check, input, None)),
        (Value::Inline(input), Some(Value::Inline(trigger))) => Ok(stepwell_checks::judge(check, input, Some(trigger))),
        _ => found(&cause.evidence.judgements, &check.id()).cloned().ok_or_else(|| {
            let examination =
                Examination { checks: vec![check.clone()], input: input.clone(), trigger: cause.trigger.clone() };
            look_up(&cause.evidence, Wanted { examination: Some(Box::new(examination)), ..Wanted::default() })
        }),
    }
}
