//! Tests that the locale methods return the same result as Node, or throw.

use std::process::Command;

use serde_json::json;

use super::*;

const CALLS: &str = include_str!("../../js/test/locale.js");

#[test]
fn every_call_agrees_with_node_or_is_refused() {
    let ours = Bench::of_files(&[
        ("main.ts", &module("import answers from './calls.js';", "return answers()")),
        ("calls.js", CALLS),
    ])
    .finish()
    .unwrap();
    let script = CALLS.replace("export default function", "function") + "console.log(JSON.stringify(answers()));";
    let Ok(node) = Command::new("node").args(["-e", &script]).envs([("TZ", "UTC"), ("LC_ALL", "en_US.UTF-8")]).output()
    else {
        return eprintln!("skipped: there is no node to compare with");
    };
    let theirs: Json = serde_json::from_slice(&node.stdout).unwrap();
    let mut differences = Vec::new();
    for (group, may_refuse) in [("supported", false), ("other", true)] {
        for (call, expected) in theirs[group].as_object().unwrap() {
            let found = &ours[group][call];
            if found != expected && !(may_refuse && found == "NonRetryableError") {
                differences.push(format!("{call}: {found}, and in Node {expected}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

const DENVER: &str = "new Date('2027-07-01T02:30Z').toLocaleDateString('en-CA', { timeZone: 'America/Denver' })";

#[test]
fn a_refusal_says_why_and_is_not_retried() {
    let mut bench = Bench::new(&format!("await step.run('s', () => (console.log('tried'), {DENVER}))"));
    assert!(
        bench.finish().unwrap_err().message.starts_with("toLocaleDateString does not support the locale \"en-CA\"")
    );
    assert_eq!(bench.messages(), ["tried"]);
}

#[test]
fn a_run_started_by_the_first_release_keeps_the_results_of_that_release() {
    let body = format!("await step.sleep('s', 1); return [{DENVER}, (1234).toLocaleString(), 'a'.localeCompare('B')]");
    assert_eq!(Bench::new(&body).started_on_first_release().finish(), Ok(json!(["07/01/2027", "1234", 1])));
}
