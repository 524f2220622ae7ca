//! Trigger filters and input schemas. Neither can loop, so the scheduler can apply them without a sandbox.

mod filter;
mod schema;

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use stepwell_model::{Check, Definition};

const CACHE_CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

static CACHE: LazyLock<Mutex<LruCache<Check, Arc<Compiled>>>> = LazyLock::new(|| LruCache::new(CACHE_CAPACITY).into());

enum Compiled {
    Filter(filter::Condition),
    Schema(jsonschema::Validator),
}

fn compile_cached(check: &Check) -> Result<Arc<Compiled>, String> {
    if let Some(cached) = CACHE.lock().get(check) {
        return Ok(cached.clone());
    }
    let compiled = Arc::new(match check {
        Check::Filter(text) => Compiled::Filter(filter::parse(text)?),
        Check::Schema(json) => Compiled::Schema(schema::compile(json)?),
    });
    CACHE.lock().put(check.clone(), compiled.clone());
    Ok(compiled)
}

/// Checks that the filters and the input schema of a workflow compile, and that the inputs of its schedules fit the
/// schema. A deploy calls this function first, because deeply nested text can overflow the stack here and must be
/// rejected before it reaches any other process.
pub fn validate_definition(definition: &Definition) -> Result<(), String> {
    for filter in definition.triggers.iter().filter_map(|rule| rule.filter.as_ref()) {
        compile_cached(filter).map_err(|reason| format!("triggers: {reason}"))?;
    }
    let Some(schema) = &definition.input_schema else { return Ok(()) };
    compile_cached(schema).map_err(|reason| format!("inputSchema: {reason}"))?;
    for rule in &definition.schedules {
        apply_check(schema, &rule.input, None)
            .map_err(|reason| format!("triggers: for the schedule {:?}, {reason}", rule.name))?;
    }
    Ok(())
}

/// Applies a filter or a schema to `input` and `trigger`, which are JSON text. The error is empty if a filter does not
/// match, and otherwise says what is wrong.
pub fn apply_check(check: &Check, input: &[u8], trigger: Option<&[u8]>) -> Result<(), String> {
    match &*compile_cached(check)? {
        Compiled::Filter(condition) => {
            if condition.matches(input, trigger) {
                Ok(())
            } else {
                Err(String::new())
            }
        }
        Compiled::Schema(validator) => {
            let input: Value =
                serde_json::from_slice(input).map_err(|error| format!("the input cannot be checked: {error}"))?;
            schema::validate(validator, &input)
        }
    }
}

#[test]
fn fuzzed_checks_and_inputs_do_not_panic() {
    use stepwell_fuzz::{fuzz, fuzz_text};

    let input = br#"{"amount": 120, "name": "Ada", "tags": ["a", 2], "shop": {"id": 1e3}}"#;
    let filter = "input.amount % 7 >= 1 && !input.shop?.['x'] && input.tags.includes('a') && (input.name ?? '').toLowerCase().startsWith(`a`)";
    let schema = r##"{"type": "object", "required": ["name"], "$defs": {"n": {"minimum": 1}},
        "properties": {"amount": {"$ref": "#/$defs/n"}, "name": {"pattern": "^[A-Z]"}, "tags": {"maxItems": 3}}}"##;
    // In production a filter is first parsed by the deploy's own process, which has a large stack.
    let filters = move || fuzz_text(&[filter], |text| apply_check(&Check::Filter(text.into()), input, None).is_ok());
    std::thread::Builder::new().stack_size(1 << 30).spawn(filters).unwrap().join().unwrap();
    fuzz_text(&[schema], |text| apply_check(&Check::Schema(text.into()), input, None).is_ok());
    for check in [Check::Filter(filter.into()), Check::Schema(schema.into())] {
        fuzz(&[input], |input| apply_check(&check, input, Some(input)).is_ok());
    }
}
