use std::time::Duration;

use stepwell_model::bundle::SourceLocation;

use super::*;

fn flow(text: &str) -> Flow {
    let bundle = compile("folder/w.flow.yaml", text).unwrap_or_else(|problems| panic!("{}", problems[0]));
    codec::decode(&bundle.flow.unwrap().plan).unwrap()
}

/// Asserts that the flow is refused with this cause. A `§` in the text marks where the fault must be shown.
#[track_caller]
fn refused(marked: &str, cause: &str) {
    let text = marked.replace('§', "");
    let problems = compile("w.flow.yaml", &text).err().unwrap_or_else(|| panic!("not refused: {marked}"));
    let location: Option<SourceLocation> = marked.find('§').map(|at| File::new("", marked).location(at));
    assert!(
        problems[0].message.contains(cause) && location.is_none_or(|location| problems[0].location == Some(location)),
        "{marked}\n{}",
        problems[0]
    );
}

#[test]
fn a_fault_is_shown_in_its_line_with_a_suggestion() {
    let problems = compile("a.flow.yaml", "steps:\n  - id: a\n    htpp: https://x\n  - set: ${{ inptu }}").unwrap_err();
    let shown: Vec<String> = problems.iter().map(Problem::to_string).collect();
    assert_eq!(
        shown,
        [
            "a.flow.yaml:3:5: a step has no key `htpp`; did you mean `http`?\n    3 |     htpp: https://x\n      |     ^",
            "a.flow.yaml:4:14: `inptu` is not known here; did you mean `input`?\n    4 |   - set: ${{ inptu }}\n      |              ^",
        ]
    );
}

#[test]
fn faulty_keys_and_values_are_refused() {
    for (text, cause) in [
        ("§step: []", "did you mean `steps`?"),
        ("name: a", "a flow needs `steps`"),
        ("", "empty"),
        ("steps: []\ntriggers:\n  - §evnt: a", "did you mean `event`?"),
        ("steps: []\ntriggers:\n  - webhook: { signature: { §scheme: githb, secret: S } }", "did you mean `github`?"),
        ("steps: []\n§triggers: [{ event: a, if: input.a = 1 }]", "not among what a filter can use"),
        ("steps: []\n§inputSchema: { type: text }", "not a JSON Schema"),
        ("steps: []\n§activeTimeout: 2h", "at most 1h"),
        ("steps: []\n---\n§steps: []", "one flow"),
        ("steps:\n  - §id: a", "a step needs one of"),
        ("steps:\n  - set: 1\n    §set: 2", "given twice"),
        ("steps:\n  - set: 1\n    §delay: 1s", "cannot be used along with `set`"),
        ("steps:\n  - { id: a, set: 1 }\n  - §{ id: a, set: 1 }", "another step has the id"),
        ("steps:\n  - { delay: 1s, §retries: 1 }", "no meaning for `delay`"),
        ("steps:\n  - delay: §10", "not a duration"),
        ("steps:\n  - { set: 1, retries: §6 }", "from 0 to 5"),
        ("steps:\n  - { set: 1, timeout: §11m }", "at most 600s"),
        ("steps:\n  - { set: 1, idempotent: §yes }", "true or false"),
        ("steps:\n  - { set: 1, on_error: stop }", "did you mean `onError`?"),
        ("steps:\n  - { set: 1, onError: §contineu }", "did you mean `continue`?"),
        ("steps:\n  - { set: 1, undo: { §set: 2 } }", "`undo` has no key `set`"),
        ("steps:\n  - http: { url: 'https://x', §retries: 1 }", "belongs to the step"),
        ("steps:\n  - http: §x.example/a", "begins with https://"),
        ("steps:\n  - http: { url: 'https://x', json: §1 }", "give a `method`"),
        ("steps:\n  - http: { url: 'https://x', method: §PSOT }", "did you mean `POST`?"),
        ("steps:\n  - call: { workflow: a, reusePolicy: §reject_duplicates }", "did you mean `reject_duplicate`?"),
        ("steps:\n  - { forEach: input, as: §for, steps: [] }", "cannot be a variable's name"),
        ("steps:\n  - switch: [{ steps: [] }, §{ if: input, steps: [] }]", "never reached"),
        ("steps:\n\t- set: 1", "not valid YAML"),
    ] {
        refused(text, cause);
    }
}

#[test]
fn faulty_expressions_are_refused() {
    for (step, cause) in [
        ("set: ${{ input.a + §* 2 }}", "the expression `input.a + * 2` is broken"),
        ("set: a §${{ input.a }", "has no }}"),
        ("set: ${{ input.a ? 1 : 2 }}", "in quotes"),
        ("code: return { a: 1 }", "in quotes"),
        ("set: { a: ${{ input.a }} }", "in quotes"),
        ("set: '${{ 1); (2 }}'", "brackets do not match"),
        ("set: 1\n    if: !input.a", "put it in quotes"),
        ("set: 1\n    if: §${{ input.a }} == 1", "always counts as true"),
        ("code: |\n      let a = 1;\n      return a + §b;", "`b` is not known"),
        ("code: return ${{ input.a }}", "with no ${{ }}"),
        ("set: ${{ §steps.chrage.body }}", "no step `chrage`; did you mean `charge`?"),
        ("set: ${{ §charge.body }}", "did you mean `steps.charge`?"),
        ("set: ${{ §steps.later }}", "has not run yet"),
        ("set: ${{ §steps.inner }}", "the step `each` gives the list"),
        ("set: ${{ §item }}", "`item` is not known"),
        ("set: ${{ §fetch('x') }}", "only a code step"),
        ("set: ${{ §secrets[input.name] }}", "name the secret"),
        ("approval: ${{ §secrets.TOKEN }}", "only by http, code and set"),
        ("parallel: [{ id: a, set: 1 }, { if: §steps.a, set: 2 }]", "in another branch"),
        ("parallel: [{ if: §steps.a, set: 2 }, { id: a, set: 1 }]", "in another branch"),
    ] {
        let before =
            "steps:\n  - { id: charge, set: 1 }\n  - { id: each, forEach: input, steps: [{ id: inner, set: 1 }] }";
        refused(&format!("{before}\n  - {step}\n  - {{ id: later, set: 1 }}"), cause);
    }
}

#[test]
fn yaml_that_grows_without_bound_is_refused() {
    let levels = (1..40).map(|level| format!("x-{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    refused(&format!("x-0: &a0 lol\n{}", levels.collect::<String>()), "flowExpandedBytes");
    let levels = (1..200).map(|level| format!("x-{level}: &a{level} [*a{}]\n", level - 1));
    refused(&format!("x-0: &a0 lol\n{}", levels.collect::<String>()), "flowDepth");
    refused(&format!("steps: {}", "[".repeat(200) + &"]".repeat(200)), "flowDepth");
    refused(&format!("steps: {}", "[".repeat(100_000)), "");
    refused(&"- ".repeat(100_000), "flowDepth");
    refused("steps: &all [*all]", "inside what it stands for");
    refused(&format!("steps: [{}]", "set: 1,".repeat(1001)), "stepsPerFlow=1000");
    refused(&" ".repeat(MIB), "flowBytes");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "steps:\n  - code: |\n      let a = 1;\n      return a;\n";
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(compile("w.flow.yaml", clean), compile("w.flow.yaml", &saved));
    assert!(
        compile("w.flow.json", r#"{"steps": [{"set": NaN}]}"#).unwrap_err()[0]
            .to_string()
            .contains("1:20: this is not valid JSON")
    );
    let merged = flow("x-usual: &usual { retries: 2, set: 0 }\nsteps:\n  - { <<: *usual, set: 1 }");
    let json = flow("{\n\t\"steps\":[{\"set\":1,\"retries\":2}]}");
    assert_eq!((&merged.steps[0].action, &merged.works[0].job), (&json.steps[0].action, &json.works[0].job));
    assert_eq!(flow(r#"{"description": "\ud83d\ude00\/", "steps": []}"#).definition.description.unwrap(), "😀/");
}

#[test]
fn what_a_flow_declares_follows_from_its_steps() {
    let reader = flow("activeTimeout: 0\nworkflowId: a-${{ input.id }}\ntriggers: [webhook: ]\nsteps: [http: 'https://x', code: return 1, respond: a]").definition;
    assert!(reader.read_only && !reader.listens && reader.name == "w");
    assert_eq!(reader.options.active_timeout.unwrap().0, Duration::from_secs(300));
    assert_eq!(
        reader.workflow_id.unwrap().render(&stepwell_model::Document::new(r#"{"id": 7}"#.into())).unwrap(),
        "a-7"
    );
    assert_eq!(reader.webhook.unwrap().wait, Some(RESPONSE_WAIT));
    for step in [
        "http: { method: POST, url: 'https://x' }",
        "http: { method: '${{ input }}', url: 'https://x' }",
        "code: fetch('x')",
        "emit: e",
        "call: c",
    ] {
        assert!(!flow(&format!("steps: [{step}]")).definition.read_only, "{step}");
    }
}

/// A flow that has every kind of step.
const SAMPLE: &str = include_str!("../../../../schemas/samples/format-1.flow.yaml");

#[test]
fn a_stored_plan_is_read() {
    let stored = hex::decode(include_str!("../../../../schemas/samples/format-1.plan.txt").trim()).unwrap();
    let mut expected = flow(SAMPLE);
    expected.definition.unnamed_steps = None;
    assert_eq!(codec::decode::<Flow>(&stored).unwrap(), expected);
}

#[test]
fn the_schema_for_editors_accepts_the_examples() {
    let validator = jsonschema::validator_for(&fields::SCHEMA).unwrap();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/flows")).unwrap();
    let texts = examples.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    for text in texts.chain([SAMPLE.to_owned()]) {
        validator.validate(&yaml::parse(&text).ok().unwrap().json()).unwrap();
    }
    assert!(!validator.is_valid(&serde_json::json!({ "steps": [{ "http": { "uri": "" } }] })));
}
