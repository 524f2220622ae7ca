//! What a flow declares of itself. It is read as the options of a TypeScript workflow are.

use std::time::Duration;

use serde_json::{Map, Value, json};
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Definition, FLOW_ACTIVE_MAX};

use super::fault::{Fault, suggestion};
use super::yaml::{Kind, Node};

const ACTIVE_TIMEOUT: Duration = Duration::from_secs(300);

/// `options` are among those of `root`.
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
    // These templates are filled in by the scheduler, but a flow's writer knows only one way to write one.
    for pointer in ["/workflowId", "/concurrency/key", "/throttle/key"] {
        if let Some(Value::String(template)) = options.pointer_mut(pointer) {
            *template = template.replace("${{", "{").replace("}}", "}");
        }
    }
    for trigger in options.get_mut("triggers").and_then(Value::as_array_mut).into_iter().flatten() {
        for kind in ["webhook", "error", "runFinished"] {
            trigger.get_mut(kind).filter(|value| value.is_null()).into_iter().for_each(|value| *value = json!({}));
        }
    }
    let mut definition = Definition::parse(&options.to_string()).map_err(|why| placed(root, &why))?;
    stepwell_checks::vet(&definition).map_err(|why| placed(root, &why))?;
    if definition.options.active_timeout.get_or_insert(Span(ACTIVE_TIMEOUT)).0 > FLOW_ACTIVE_MAX {
        return Err(placed(root, "activeTimeout: a flow's can be at most 1h"));
    }
    Ok(Definition { is_flow: true, ..definition })
}

/// For an error of `parse_options`, which begins with the path of the fault, as in `triggers[0].evnt: …`.
pub(super) fn placed(root: &Node, error: &str) -> Fault {
    let (mut node, mut at) = (root, root.span.start);
    for part in error.split([':', ' ']).next().unwrap_or_default().split(['.', '[', ']']) {
        match (&node.kind, node.get(part)) {
            (Kind::List(items), _) if let Some(item) = part.parse().ok().and_then(|place: usize| items.get(place)) => {
                (node, at) = (item, item.span.start);
            }
            (_, Some(entry)) => (node, at) = (&entry.value, entry.at),
            _ => {}
        }
    }
    let mut quoted = error.split('`').skip(1).step_by(2);
    match (error.split_once(", expected ").filter(|(fault, _)| fault.contains("unknown ")), quoted.next()) {
        (Some((fault, _)), Some(given)) => Fault::new(at, format!("{fault}{}", suggestion(given, quoted))),
        _ => Fault::new(at, error),
    }
}
