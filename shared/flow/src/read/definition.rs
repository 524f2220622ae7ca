//! Reads a flow's workflow definition, in the same way as the options of a TypeScript workflow.

use std::time::Duration;

use serde_json::{Map, Value, json};
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Definition, FLOW_ACTIVE_MAX};

use super::fault::{Fault, suggestion};
use super::yaml::{Kind, Node};

const ACTIVE_TIMEOUT: Duration = Duration::from_secs(300);

/// Builds the definition from `options`, which are entries of `root`.
pub(super) fn read<'a>(
    path: &str,
    root: &Node,
    options: impl Iterator<Item = (&'a str, &'a Node)>,
) -> Result<Definition, Fault> {
    let mut options: Map<String, Value> = options.map(|(key, node)| (key.to_owned(), node.json())).collect();
    let is_zero =
        |value: &Value| *value == 0 || value.as_str().is_some_and(|text| parse_duration(text) == Ok(Duration::ZERO));
    options.retain(|key, value| !value.is_null() && key != "$schema" && !(key == "activeTimeout" && is_zero(value)));
    let file_name = stepwell_model::bundle::flow_stem(path).and_then(|stem| stem.rsplit('/').next());
    options.entry("name").or_insert(file_name.into());
    let mut options = Value::Object(options);
    // The scheduler renders these templates and has its own syntax, but a flow's author knows only `${{ }}`.
    for pointer in ["/workflowId", "/concurrency/key", "/throttle/key"] {
        if let Some(Value::String(template)) = options.pointer_mut(pointer) {
            *template = template.replace("${{", "{").replace("}}", "}");
        }
    }
    for trigger in options.get_mut("triggers").and_then(Value::as_array_mut).into_iter().flatten() {
        for kind in ["webhook", "error", "runFinished"] {
            if let Some(value) = trigger.get_mut(kind)
                && value.is_null()
            {
                *value = json!({});
            }
        }
    }
    let mut definition = Definition::parse(&options.to_string()).map_err(|why| locate_error(root, &why))?;
    stepwell_checks::validate_definition(&definition).map_err(|why| locate_error(root, &why))?;
    if definition.options.active_timeout.get_or_insert(Span(ACTIVE_TIMEOUT)).0 > FLOW_ACTIVE_MAX {
        return Err(locate_error(root, "activeTimeout: a flow's can be at most 1h"));
    }
    Ok(Definition { is_flow: true, ..definition })
}

/// Finds the position in the file of an error of `parse_options`. Such an error starts with the path of the faulty
/// option, as in `triggers[0].evnt: …`.
pub(super) fn locate_error(root: &Node, error: &str) -> Fault {
    let mut node = root;
    let mut at = root.span.start;
    for part in error.split([':', ' ']).next().unwrap_or_default().split(['.', '[', ']']) {
        match (&node.kind, node.get(part)) {
            (Kind::List(items), _) if let Some(item) = part.parse().ok().and_then(|index: usize| items.get(index)) => {
                node = item;
                at = item.span.start;
            }
            (_, Some(entry)) => {
                node = &entry.value;
                at = entry.at;
            }
            _ => {}
        }
    }
    let mut quoted = error.split('`').skip(1).step_by(2);
    match (error.split_once(", expected ").filter(|(fault, _)| fault.contains("unknown ")), quoted.next()) {
        (Some((fault, _)), Some(unknown)) => Fault::new(at, format!("{fault}{}", suggestion(unknown, quoted))),
        _ => Fault::new(at, error),
    }
}
