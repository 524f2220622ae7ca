//! The manual's tables name everything that the product has.

use std::process::Command;

use serde_json::Value;

use crate::{BINARY, dev};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn words<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(move |word| word.starts_with(prefix))
}

#[track_caller]
fn assert_listed<'a>(page_name: &str, names: impl Iterator<Item = &'a str>) {
    let (page, names) = (page(page_name), names.collect::<Vec<_>>());
    let missing: Vec<_> = names.iter().filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert!(names.len() > 5 && missing.is_empty(), "docs/{page_name}.md lacks {missing:?}");
}

#[test]
fn every_error_code_is_explained() {
    // The error for an unknown variant lists them all.
    let listed = serde_json::from_str::<stepwell_model::Code>("\"?\"").unwrap_err().to_string();
    assert_listed("errors", listed.split('`').skip(3).step_by(2));
}

#[test]
fn every_setting_is_explained() {
    let help =
        |command| String::from_utf8(Command::new(BINARY).args([command, "--help"]).output().unwrap().stdout).unwrap();
    assert_listed("settings", words(&["dev", "serve", "runs", "bootstrap"].map(help).concat(), "STEPWELL_"));
}

#[tokio::test]
async fn every_metric_is_explained() {
    let dev = dev(&[]).await;
    dev.api.run("hello", Value::Null).await;
    dev.api.runs("").await;
    let metrics = dev.api.text("/metrics").await;
    assert_listed("operations", metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()));
}
