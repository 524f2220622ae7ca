//! Trigger filters and input schemas. Neither can loop, so the scheduler can apply them without a sandbox.

mod filter;
mod schema;

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use stepwell_model::{Check, Definition};

const COMPILED_MAX: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

static COMPILED: LazyLock<Mutex<LruCache<Check, Arc<Compiled>>>> = LazyLock::new(|| LruCache::new(COMPILED_MAX).into());

enum Compiled {
    Filter(filter::Condition),
    Schema(jsonschema::Validator),
}

fn compiled(check: &Check) -> Result<Arc<Compiled>, String> {
    if let Some(known) = COMPILED.lock().get(check) {
        return Ok(known.clone());
    }
    let fresh = Arc::new(match check {
        Check::Filter(text) => Compiled::Filter(filter::parse(text)?),
        Check::Schema(json) => Compiled::Schema(schema::compile(json)?),
    });
    COMPILED.lock().put(check.clone(), fresh.clone());
    Ok(fresh)
}

/// For a deploy. Deeply nested text can overflow the stack here, and is refused before it gets anywhere else.
pub fn vet(definition: &Definition) -> Result<(), String> {
    for filter in definition.triggers.iter().filter_map(|rule| rule.filter.as_ref()) {
        compiled(filter).map_err(|why| format!("triggers: {why}"))?;
    }
    let Some(schema) = &definition.input_schema else { return Ok(()) };
    compiled(schema).map_err(|why| format!("inputSchema: {why}"))?;
    definition.schedules.iter().try_for_each(|rule| {
        judge(schema, &rule.input, None).map_err(|why| format!("triggers: for the schedule {:?}, {why}", rule.name))
    })
}

/// `input` and `trigger` are JSON text.
pub fn judge(check: &Check, input: &[u8], trigger: Option<&[u8]>) -> Result<(), String> {
    match &*compiled(check)? {
        Compiled::Filter(condition) => condition.holds(input, trigger).then_some(()).ok_or_else(String::new),
        Compiled::Schema(validator) => {
            let input: Value =
                serde_json::from_slice(input).map_err(|error| format!("the input cannot be checked: {error}"))?;
            schema::apply(validator, &input)
        }
    }
}

#[test]
fn garbled_checks_and_inputs_are_judged_or_refused() {
    use stepwell_fuzz::{fuzz, fuzz_text};

    let input = br#"{"amount": 120, "name": "Ada", "tags": ["a", 2], "shop": {"id": 1e3}}"#;
    let filter = "input.amount % 7 >= 1 && !input.shop?.['x'] && input.tags.includes('a') && (input.name ?? '').toLowerCase().startsWith(`a`)";
    let schema = r##"{"type": "object", "required": ["name"], "$defs": {"n": {"minimum": 1}},
        "properties": {"amount": {"$ref": "#/$defs/n"}, "name": {"pattern": "^[A-Z]"}, "tags": {"maxItems": 3}}}"##;
    // The text of a filter is first read by a deploy's own process, with a large stack.
    let filters = move || fuzz_text(&[filter], |text| judge(&Check::Filter(text.into()), input, None).is_ok());
    std::thread::Builder::new().stack_size(1 << 30).spawn(filters).unwrap().join().unwrap();
    fuzz_text(&[schema], |text| judge(&Check::Schema(text.into()), input, None).is_ok());
    for check in [Check::Filter(filter.into()), Check::Schema(schema.into())] {
        fuzz(&[input], |input| judge(&check, input, Some(input)).is_ok());
    }
}
