//! Applies a filter or a schema. The engine checks an inline value itself, and asks the command's sender to check a
//! value that is passed by reference.

use stepwell_model::{Check, CheckRequest, LookupRequest, Rejection, Value};

use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

/// Checks a value. The outer error asks the sender to do the check, and the inner error says why the value fails.
pub(crate) fn check_input(check: &Check, input: &Value, cause: &Cause) -> Result<Result<(), String>, Rejection> {
    let trigger = if matches!(check, Check::Filter(_)) { cause.trigger.as_ref() } else { None };
    match (input, trigger) {
        (Value::Inline(input), None) => Ok(stepwell_checks::apply_check(check, input, None)),
        (Value::Inline(input), Some(Value::Inline(trigger))) => {
            Ok(stepwell_checks::apply_check(check, input, Some(trigger)))
        }
        _ => found(&cause.lookup_result.check_results, &check.id()).cloned().ok_or_else(|| {
            let check_request =
                CheckRequest { checks: vec![check.clone()], input: input.clone(), trigger: cause.trigger.clone() };
            look_up(
                &cause.lookup_result,
                LookupRequest { checks: Some(Box::new(check_request)), ..LookupRequest::default() },
            )
        }),
    }
}
