//! Parses run filters, which are given as fields or as text such as `workflow = "refund" AND status = "running"`.

use std::sync::LazyLock;

use serde_json::{Map, Value};
use stepwell_model::{Refusal, RunFilter, check_length, parse_options, shorten};

use crate::incoming::invalid;

/// The names of a filter's boolean fields. A query string has only text, so their values must be converted.
static FLAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let schema = schemars::schema_for!(RunFilter);
    let fields = schema.get("properties").and_then(Value::as_object).expect("a filter is a struct");
    fields.iter().filter(|(_, field)| field["type"][0] == "boolean").map(|(name, _)| name.clone()).collect()
});

pub(crate) fn parse(mut fields: Map<String, Value>, query: Option<&str>) -> Result<RunFilter, Refusal> {
    let from_query = match query {
        Some(text) => conditions(text).map_err(|why| invalid(format!("query: {why}")))?,
        None => Vec::new(),
    };
    for (name, value) in from_query {
        if fields.insert(name.to_owned(), value.as_str().into()).is_some_and(|earlier| earlier != value) {
            return Err(invalid(format!("{name} is given two values, which no run can have")));
        }
    }
    for (name, value) in &fields {
        if let Some(text) = value.as_str() {
            check_length(name, text, 1000).map_err(invalid)?;
        }
    }
    for name in FLAGS.iter() {
        if let Some(value) = fields.get_mut(name)
            && let Some(flag) = value.as_str().and_then(|text| text.parse().ok())
        {
            *value = Value::Bool(flag);
        }
    }
    parse_options(&Value::Object(fields).to_string()).map_err(invalid)
}

fn conditions(text: &str) -> Result<Vec<(&str, String)>, String> {
    let mut rest = text.trim();
    let mut found = Vec::new();
    let expected = |what: &str, rest: &str| format!("expected {what} at {:?}", shorten(rest.to_owned(), 40));
    while !rest.is_empty() {
        if !found.is_empty() {
            let joined = rest.split_once(char::is_whitespace).filter(|(word, _)| word.eq_ignore_ascii_case("and"));
            rest = joined.ok_or_else(|| expected("AND and another condition", rest))?.1.trim_start();
        }
        let name = take_while(&mut rest, |c| c.is_ascii_alphanumeric());
        let name = match (name, take_while(&mut rest, |c| "=<>!".contains(c))) {
            ("", _) => return Err(expected("a field such as status", rest)),
            ("startedAt", ">=") => "since",
            ("startedAt", "<") => "until",
            ("startedAt", _) => return Err(expected(">= or < after startedAt", rest)),
            (name, "=" | "==") => name,
            (name, _) => return Err(expected(&format!("= after {name}"), rest)),
        };
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let (value, length) = match rest.chars().next() {
            Some('"') => strings.next().and_then(Result::ok).map(|value| (value, strings.byte_offset())),
            Some('\'') => rest[1..].split_once('\'').map(|(value, _)| (value.to_owned(), value.len() + 2)),
            _ => rest.split_whitespace().next().map(|word| (word.to_owned(), word.len())),
        }
        .ok_or_else(|| expected(&format!("a value for {name}, in quotes"), rest))?;
        rest = rest[length..].trim_start();
        found.push((name, value));
    }
    Ok(found)
}

fn take_while<'a>(rest: &mut &'a str, accepts: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !accepts(c)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

#[cfg(test)]
mod tests {
    use stepwell_model::Status;

    use super::*;

    #[test]
    fn text_gives_the_same_filter_as_fields() {
        let text = r#" workflow = "refund" and status=failed AND workflowId == 'a "b" AND c' AND startedAt >= "2030-01-01T00:00:00Z""#;
        let expected = RunFilter {
            workflow: Some("refund".into()),
            status: Some(Status::Failed),
            workflow_id: Some("a \"b\" AND c".to_owned()),
            since: "2030-01-01T00:00:00Z".parse().ok(),
            ..RunFilter::default()
        };
        assert_eq!(parse(Map::new(), Some(text)).unwrap(), expected);
        let expected = RunFilter { needs_release: Some(true), version: Some("true".into()), ..RunFilter::default() };
        assert_eq!(parse(Map::new(), Some("needsRelease = true AND version = true")).unwrap(), expected);
        for (text, cause) in [
            ("status = 'failed' OR status = 'running'", "expected AND"),
            ("status != failed", "= after status"),
            ("status = \"failed", "a value for status"),
            ("status = failed AND", "expected AND and another"),
            ("status = lost", "unknown variant `lost`"),
            ("colour = red", "unknown field `colour`"),
            ("status = failed AND status = running", "two values"),
            ("é", "a field"),
        ] {
            let message = parse(Map::new(), Some(text)).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}

#[test]
fn a_garbled_query_is_read_or_refused() {
    let query = r#"workflow = "re\u0066und" AND status == 'failed' and startedAt >= 2030-01-31T00:00:00Z"#;
    stepwell_fuzz::fuzz_text(&[query], |text| parse(Map::new(), Some(text)).is_ok());
}
