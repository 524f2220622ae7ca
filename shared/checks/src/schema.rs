//! Input schemas. Only JSON Schemas are accepted whose cost is bounded by the size of the schema times the size of the
//! input.

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;
use stepwell_model::shorten;

/// The maximum number of JSON values in a schema, counted with each `$ref` expanded.
const NODES_MAX: usize = 10_000;
const DEPTH_MAX: usize = 64;

pub(crate) fn compile(json: &str) -> Result<Validator, String> {
    let schema: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    check_size(&schema, &schema, 0, &mut 0)?;
    let options = jsonschema::options().offline().should_validate_formats(true);
    let built = options.with_pattern_options(PatternOptions::regex()).build(&schema);
    built.map_err(|error| shorten(format!("it is not a JSON Schema: at \"{}\", {error}", error.instance_path()), 500))
}

/// Walks a schema and follows its references. Fails if the schema is too large or has an unsupported reference.
fn check_size(root: &Value, node: &Value, depth: usize, nodes: &mut usize) -> Result<(), String> {
    *nodes += 1;
    if *nodes > NODES_MAX || depth > DEPTH_MAX {
        return Err(format!(
            "with each $ref written out it has more than {NODES_MAX} parts or {DEPTH_MAX} levels; it cannot refer to itself"
        ));
    }
    for (key, value) in node.as_object().into_iter().flatten() {
        let inner = match (key.as_str(), value.as_str()) {
            ("$ref", Some(target)) => (target.strip_prefix('#').and_then(|pointer| root.pointer(pointer)))
                .ok_or_else(|| format!("the $ref {target:?} must point into the schema, as \"#/$defs/name\" does"))?,
            // These keywords would change what a reference points to.
            ("$dynamicRef" | "$recursiveRef", Some(_)) => return Err(format!("{key} is not supported")),
            ("$id", Some(_)) if depth > 0 && !std::ptr::eq(root, node) => {
                return Err("only the schema itself can have an $id".to_owned());
            }
            _ => value,
        };
        check_size(root, inner, depth + 1, nodes)?;
    }
    for item in node.as_array().into_iter().flatten() {
        check_size(root, item, depth + 1, nodes)?;
    }
    Ok(())
}

/// Validates an input. The error omits the input's values, because more people can read errors than payloads.
pub(crate) fn validate(validator: &Validator, input: &Value) -> Result<(), String> {
    validator.validate(input).map_err(|error| {
        let path = format!("input{}", error.instance_path().as_str().replace('/', "."));
        shorten(format!("the input does not fit the inputSchema: at {path}, {}", error.masked_with("the value")), 500)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_names_the_path_and_hides_the_value() {
        let schema = json!({
            "required": ["lines"],
            "properties": { "mail": { "format": "email" }, "lines": { "items": { "$ref": "#/$defs/line" } } },
            "$defs": { "line": { "properties": { "count": { "type": "integer" } } } },
        });
        let validator = compile(&schema.to_string()).unwrap();
        assert_eq!(validate(&validator, &json!({ "lines": [{ "count": 1 }] })), Ok(()));
        for (input, cause) in [
            (json!({}), "at input, \"lines\" is a required property"),
            (json!({ "lines": [{}, { "count": "private" }] }), "at input.lines.1.count, the value is not of type"),
            (json!({ "lines": [], "mail": "private" }), "at input.mail"),
        ] {
            let message = validate(&validator, &input).unwrap_err();
            assert!(message.contains(cause) && !message.contains("private"), "{message}");
        }
    }

    #[test]
    fn schemas_with_unbounded_cost_or_external_references_are_rejected() {
        let twice = |level| json!({ "allOf": vec![json!({ "$ref": format!("#/$defs/{}", level + 1) }); 2] });
        let doubling: Vec<Value> = (0..15).map(twice).chain([json!({})]).collect();
        for (schema, cause) in [
            (json!({ "items": { "$ref": "#" } }), "cannot refer to itself"),
            (json!({ "$ref": "#/$defs/0", "$defs": doubling }), "more than 10000 parts"),
            (json!({ "$ref": "http://127.0.0.1/schema" }), "must point into the schema"),
            (json!({ "pattern": "(a+)\\1" }), "not a JSON Schema"),
            (json!({ "type": "text" }), "at \"/type\""),
        ] {
            let message = compile(&schema.to_string()).err().unwrap();
            assert!(message.contains(cause), "{message}");
        }
    }
}
