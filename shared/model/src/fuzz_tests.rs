//! Tests that no input makes a parser panic, and that a value which a parser accepts can be written and read again.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use stepwell_fuzz::{fuzz, fuzz_text};

use crate::Cursor;
use crate::bundle::Bundle;
use crate::records::format_tests::stored;
use crate::time::{format_duration, parse_duration};
use crate::*;

const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

fn decodes<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let Ok(value) = codec::decode::<T>(bytes) else { return false };
    codec::decode::<T>(&codec::encode(&value)).unwrap();
    true
}

fn parses<T: FromStr + Display + Debug>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    let written = value.to_string();
    let reparsed = written.parse::<T>().ok();
    assert_eq!(reparsed.map(|value| value.to_string()), Some(written));
    true
}

#[test]
fn stored_formats() {
    fuzz(&[stored("commit")], |bytes| Commit::decode(bytes).is_ok());
    fuzz(&[stored("snapshot")], decodes::<Snapshot>);
    fuzz(&[stored("runs")], decodes::<Vec<Run>>);
    fuzz(&[stored("cells")], decodes::<Vec<KvEntry>>);
    fuzz(&[stored("bundle")], decodes::<Bundle>);
    assert!(codec::decode::<serde::de::IgnoredAny>(&[&[codec::FORMAT][..], &[0x91; 100_000]].concat()).is_err());
}

#[test]
fn times_and_ids() {
    fuzz_text(&["2030-01-31T09:00:00.123+01:00", "1969-01-01T00:00:00Z"], parses::<Timestamp>);
    fuzz_text(&[&Cursor { at: NOW, id: RunId::from_bytes([7; 16]) }.to_string()], parses::<Cursor>);
    fuzz_text(&["500ms", "1h 30m", "1.5s", "2 years"], |text| {
        let Ok(duration) = parse_duration(text) else { return false };
        assert_eq!(parse_duration(&format_duration(duration).to_string()), Ok(duration));
        assert!(NOW + duration >= NOW);
        true
    });
    fuzz_text(&["00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"], |text| {
        let Some(trace) = Trace::parse(text) else { return false };
        assert!(text.to_lowercase().contains(&trace.id()));
        true
    });
}

#[test]
fn cron_expressions() {
    fuzz_text(&["*/5 9-17 * * MON-FRI", "30 0 2 L 1,7 *", "@daily", "0 0 * * 5#2"], |text| {
        let tick = Cron::new(text, Some("Europe/Oslo"), NOW).and_then(|cron| cron.after(NOW));
        let Ok(tick) = tick else { return false };
        assert!(tick > NOW);
        true
    });
}

#[test]
fn options() {
    let start = r#"{"input": [1], "workflowId": "a", "delay": "1s", "memo": {"a": 1}, "priority": 3, "runTimeout": "1h",
        "signal": {"name": "go"}, "retry": {"backoffCoefficient": 2.5, "initialInterval": "1s", "maximumAttempts": 3}}"#;
    fuzz_text(&[start, r#"{"cron": "0 9 * * *", "timezone": "UTC"}"#], |text| {
        let body = Bytes::from(text.to_owned());
        let options = parse_options::<StartOptions>(str::from_utf8(&body).unwrap());
        options.and_then(|options| options.launch("w".into(), &body, NOW)).is_ok()
    });
    let definition = r#"{"name": "w", "workflowId": "{input.a}", "concurrency": {"limit": 2, "key": "{input.b}"},
        "throttle": {"limit": 5, "period": "1m"}, "triggers": [{"event": "e", "if": "input.a"}, {"every": "5s"}, {"webhook": {}}]}"#;
    fuzz_text(&[definition], |text| Definition::parse(text).is_ok());
}

#[test]
fn fields_of_values() {
    const JSON: &str = r#"{"order": {"id": 7.0, "name": "\u00e9"}, "items": [1, {"a": null}]}"#;
    let template = "o-{input.order.id}-{ input.items.0 }";
    let input = Document::new(JSON.into());
    fuzz_text(&[template], |text| {
        Template::try_from(text.to_owned()).and_then(|template| template.render(&input)).is_ok()
    });
    fuzz_text(&[r#"{"order.id": 7, "items.1.a": null}"#], |text| Pattern::new("e", text).is_ok());
    // A large value is read through its outline, which must give the same fields.
    let paths = ["order.id".into(), "order.name".into()];
    fuzz_text(&[JSON], |text| {
        let [small, large] =
            [text.to_owned(), format!("{text}{}", " ".repeat(INLINE_BYTES_MAX))].map(|json| Document::new(json.into()));
        let [small, large] = [small, large].map(|body| Pattern::values_in(&body, &paths));
        assert!(large == small || (large.is_none() && text.len() > 1024));
        small.is_some()
    });
}

#[test]
fn any_content_becomes_json() {
    fuzz(
        &[&b"application/json\n{\"a\": 1}"[..], b"text/plain; charset=utf-16le\n\xff\xfea\0", b"image/png\n\x89PNG"],
        |bytes| {
            let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return false };
            let json = content::as_json(str::from_utf8(&bytes[..end]).ok(), &Bytes::copy_from_slice(&bytes[end + 1..]));
            serde_json::from_slice::<&RawValue>(&json).unwrap();
            true
        },
    );
}
