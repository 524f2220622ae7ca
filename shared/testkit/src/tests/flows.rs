//! Tests of flows, in every mode of continuing from one claim to the next.

use serde_json::json;

use super::*;

/// Runs a test of a flow, which is deployed beside the workflow `child`. That workflow evaluates its input.
fn flow(input: Json, text: &str, test: impl Fn(&mut World, RunId) + Sync) {
    flow_of_raw(&input.to_string(), text, test);
}

fn flow_of_raw(input: &str, text: &str, test: impl Fn(&mut World, RunId) + Sync) {
    let deploy = |world: &mut World| {
        world.deploy("");
        world.deploy_file("w.flow.yaml", text);
    };
    with_project(&format!(r#"{{"input": {input}}}"#), deploy, test);
}

fn returns(input: Json, text: &str, expected: Json) {
    flow(input, text, |world, run| assert_eq!(world.output(run), expected));
}

fn fails(input: Json, text: &str, code: Code, cause: &str) {
    flow(input, text, |world, run| {
        let error = world.run(run).error().unwrap_or_else(|| panic!("{text}: {:?}", world.run(run).phase));
        assert!(error.code == code && error.message.contains(cause), "{text}: {error:?}");
    });
}

impl World {
    fn decide_first(&mut self, run: RunId, decision: Decision) {
        let get = GetApprovals {
            organization: DEFAULT_ORGANIZATION,
            run: Some(run),
            include_test: false,
            before: None,
            limit: 9,
        };
        let (_, approval) = *self.send(get).last().expect("an approval is open");
        self.act(Action::Decide { approval, decision, comment: None });
    }
}

#[test]
fn values_keep_their_types_and_their_digits() {
    let text = r#"
steps:
  - id: a
    set:
      id: ${{ input.id }}
      text: "order ${{ input.id }} of ${{ input.tags }}"
      nested: ["${{ {a: {b: input.tags.length}} }}", "${{ input.gone }}", 007, 1.50, no]
      gone: ${{ input.gone }}
  - id: skipped
    if: input.gone
    set: 1
output: ["${{ steps.a }}", "${{ steps.skipped?.any ?? run.environment }}"]"#;
    flow_of_raw(r#"{"id": 9007199254740993, "tags": ["x"]}"#, text, |world, run| {
        let Some(Value::Inline(output)) = world.run(run).output() else { panic!("{:?}", world.run(run)) };
        let expected = r#"[{"id":9007199254740993,"text":"order 9007199254740993 of [\"x\"]","nested":[{"a":{"b":1}},null,"007",1.50,"no"]},"production"]"#;
        assert_eq!(output, expected);
    });
}

#[test]
fn a_value_in_a_request_stays_a_value() {
    let hostile = "a/../b?c=d&e#f \"g\"";
    let text = r#"
steps:
  - id: a
    http:
      method: post
      url: "${{ input.base }}/users/${{ input.text }}?q=${{ input.text }}"
      query: { tag: ["${{ input.text }}", 2], none: "${{ input.gone }}" }
      headers: { X-Name: "é ${{ input.text }}" }
      json: { name: "${{ input.text }}" }
  - id: b
    http: { method: PUT, url: "http://x/form", form: { name: "${{ input.text }}" } }
output: ["${{ steps.a.body }}", "${{ steps.b.body.body }}", "${{ steps.b.status }}"]"#;
    let (escaped, in_form) = ("a%2F..%2Fb%3Fc%3Dd%26e%23f%20%22g%22", "a%2F..%2Fb%3Fc%3Dd%26e%23f+%22g%22");
    let first = json!({
        "url": format!("http://x/users/{escaped}?q={escaped}&tag={in_form}&tag=2"),
        "headers": { "x-name": format!("Ã© {hostile}"), "content-type": "application/json" },
        "body": json!({ "name": hostile }).to_string(),
    });
    returns(json!({ "base": "http://x", "text": hostile }), text, json!([first, format!("name={in_form}"), 200]));

    let text =
        "steps: [http: { method: DELETE, url: 'http://x/users/${{ input.id }}', headers: { a: '${{ input.a }}' } }]";
    for (input, cause) in [
        (json!({ "id": "..", "a": 1 }), "`input.id` on line 1 is empty, only dots"),
        (json!({ "id": "", "a": 1 }), "is empty"),
        (json!({ "a": 1 }), "has no value"),
        (json!({ "id": 1, "a": "b\r\nHost: y" }), "line break"),
    ] {
        fails(input, text, Code::ExpressionFailed, cause);
    }
}

#[test]
fn on_error_decides_what_follows_a_failure() {
    let text = r#"
steps:
  - { id: accepted, http: { url: "http://x/refused", acceptStatus: [500, 4xx] } }
  - { id: passed, http: "http://x/refused?key=hidden", onError: continue }
  - id: handled
    code: 'throw Object.assign(new RangeError("too far"), { by: 3 })'
    onError:
      - { id: note, set: "${{ error.name }} ${{ error.by }}" }
  - { id: broken, if: input.a.b, set: 1, onError: continue }
output:
  - ${{ steps.accepted.status }}
  - ${{ [steps.passed.error.status, steps.passed.error.message.split(":", 2).join()] }}
  - ${{ steps.note }}
  - ${{ steps.broken.error.code }}"#;
    returns(
        json!({}),
        text,
        json!([429, [429, "GET http,//x/refused got the status 429"], "RangeError 3", "EXPRESSION_FAILED"]),
    );
    flow(json!(7), "steps:\n  - set: 1\n  - code: |\n      let a;\n      a.b;", |world, run| {
        let stack = world.run(run).error().unwrap().stack.clone().unwrap();
        assert!(stack.contains("w.flow.yaml:5:"), "{stack}");
    });
    fails(json!(7), "steps: [fail: 'no ${{ input }}', http: 'http://x/never']", Code::StepFailed, "no 7");
}

#[test]
fn every_attempt_has_the_same_condition_and_inputs() {
    let text = r#"
steps:
  - { id: first, set: { go: true, n: 1 } }
  - id: again
    if: steps.first.go
    http: { method: POST, url: "http://x/refused/${{ steps.first.n }}", headers: { Idempotency-Key: "${{ idempotencyKey }}" } }
    retries: 2
    backoff: 1ms"#;
    flow(Json::Null, text, |world, run| {
        assert_eq!(
            (world.paths().as_str(), world.run(run).status()),
            ("refused/1 refused/1 refused/1", Status::Failed)
        );
        assert!(world.requests.iter().all(|(_, key)| key.len() == 36 && *key == world.requests[0].1));
    });
}

#[test]
fn a_loop_ends_at_the_pass_that_fails() {
    let text = r#"
steps:
  - while:
      condition: index < 5
      steps:
        - http: "http://x/${{ index == 2 ? 'refused' : index }}""#;
    flow(Json::Null, text, |world, run| {
        assert_eq!((world.paths().as_str(), world.run(run).status()), ("0 1 refused", Status::Failed))
    });
    let text = "steps: [{ id: all, while: { until: steps.n > 8, steps: [{ id: n, set: '${{ (steps.n ?? 1) * 2 }}' }] } }]\noutput: ${{ steps }}";
    returns(Json::Null, text, json!({ "all": 16, "n": 16 }));
    fails(
        Json::Null,
        "steps: [while: { condition: true, maxPasses: 3, steps: [set: 1] }]",
        Code::StepFailed,
        "maxPasses=3",
    );
}

#[test]
fn for_each_keeps_the_order_of_its_items_and_its_parallelism() {
    let text = r#"
steps:
  - id: all
    forEach: input
    as: order
    parallelism: 2
    steps:
      - { id: go, waitForSignal: }
      - switch:
          value: order.kind
          cases: { 1: [set: "${{ index }}: ${{ steps.go }}"] }
          default: [set: other]
output: ${{ steps.all }}"#;
    flow(json!([{ "kind": 1 }, { "kind": 2 }, { "kind": 1 }]), text, |world, run| {
        let asked = |event: &&HistoryEvent| {
            matches!(event.kind, HistoryEventKind::Step { event: StepEvent::CommandIssued { .. }, .. })
        };
        assert_eq!(world.histories[&run].iter().filter(asked).count(), 2);
        for number in 7..10 {
            world.signal(run, "go", number);
        }
        assert_eq!(world.output(run), json!(["0: 7", "other", "2: 9"]));
    });
    fails(json!({}), "steps: [{ forEach: input, steps: [] }]", Code::ExpressionFailed, "they are an object");
}

#[test]
fn what_code_changes_is_its_own_copy() {
    let text = r#"
steps:
  - { id: a, code: "input.list.push(0); input.o.n++; return input.list.sort((a, b) => a - b).length + input.o.n" }
  - { id: b, set: "${{ input.list.reverse()[0] }}" }
output: ${{ [steps.a, steps.b, input.list.length, input.list.at(0), input.o.n + 0] }}"#;
    for length in [3, 1000] {
        let input = json!({ "list": Vec::from_iter(1..=length), "o": { "n": 0 } });
        returns(input, text, json!([length + 2, length, length, 1, 0]));
    }
}

const APPROVALS: &str = r#"
steps:
  - parallel:
      - [{ http: "http://x/a" }, { id: one, approval: First }]
      - { id: two, approval: { message: Second, onReject: [http: "http://x/${{ steps.two.decision }}"] } }
  - http: "http://x/after"
output: ${{ [steps.one.decision, steps.two.decision] }}"#;

#[test]
fn each_approval_holds_its_branch_and_the_join_waits_for_all() {
    flow(Json::Null, APPROVALS, |world, run| {
        world.decide_first(run, Decision::Approved);
        assert_eq!((world.paths().as_str(), world.run(run).status()), ("a", Status::Held));
        world.decide_first(run, Decision::Approved);
        assert_eq!((world.paths().as_str(), world.output(run)), ("a after", json!(["approved", "approved"])));
    });
}

#[test]
fn a_rejection_completes_the_flow_unless_it_is_told_otherwise() {
    flow(Json::Null, APPROVALS, |world, run| {
        world.decide_first(run, Decision::Rejected);
        assert_eq!((world.paths().as_str(), &world.output(run)["decision"]), ("a rejected", &json!("rejected")));
    });
    let text = "steps: [{ id: a, approval: { timeout: 1ms, onReject: continue } }, { approval: { timeout: 1ms } }, fail: never]";
    flow(Json::Null, text, |world, run| assert_eq!(world.output(run)["decision"], "expired"));
}

#[test]
fn a_failed_branch_or_a_timeout_ends_the_waits_beside_it() {
    let text = r#"
steps:
  - id: both
    parallel:
      - [{ delay: 1ms }, { fail: first }]
      - [{ approval: Never }, { http: "http://x/never" }]
      - { call: { workflow: child, input: "await step.sleep('long', '1d')" } }
    onError: continue
  - { id: slow, timeout: 5ms, forEach: [1, 2], steps: [delay: 1d], onError: continue }
  - { id: quick, timeout: 1d, call: { workflow: child, input: return 1 } }
  - { id: last, waitForSignal: { name: go } }
output: ${{ [steps.both.error.message, steps.slow.error.code, steps.quick, steps.last] }}"#;
    flow(Json::Null, text, |world, run| {
        let statuses = world.state.runs().filter(|run| run.workflow == "child").map(|child| label(child.status()));
        assert_eq!(
            statuses.collect::<std::collections::BTreeSet<_>>(),
            ["cancelled", "completed"].map(String::from).into()
        );
        assert!(world.run(run).state().pending.is_empty() && world.run(run).wakes_at().is_none());
        world.signal(run, "go", 2);
        assert_eq!((world.output(run), world.paths().as_str()), (json!(["first", "STEP_TIMEOUT", 1, 2]), ""));
    });
}

#[test]
fn a_cancel_passes_on_error_and_runs_the_undos_with_what_their_steps_saw() {
    let text = r#"
steps:
  - forEach: [a, b]
    steps:
      - { id: book, set: "${{ item }}${{ index }}", undo: { http: { method: DELETE, url: "http://x/${{ item }}-${{ result }}" } } }
  - { waitForEvent: never, onError: continue }
  - http: "http://x/never""#;
    flow(Json::Null, text, |world, run| {
        world.control(run, Control::Cancel);
        assert_eq!((world.paths().as_str(), world.run(run).status()), ("b-b1 a-a0", Status::Cancelled));
    });
}

#[test]
fn events_are_sent_and_awaited() {
    let text = r#"
steps:
  - emit: { event: paid, body: { order: { id: 1 } } }
  - emit: { event: paid, body: { order: { id: "${{ input }}" } } }
  - { id: paid, waitForEvent: { event: paid, match: { order.id: "${{ input }}" } } }
  - { id: late, waitForEvent: paid.again, timeout: 1ms }
  - delay: { until: "2001-01-01T00:00:00Z" }
output: ["${{ steps.paid.order.id }}", "${{ steps.late === null }}"]"#;
    returns(json!(2), text, json!([2, true]));
}

#[test]
fn no_expression_or_empty_loop_runs_for_ever() {
    let text = "steps:\n  - { set: '${{ (() => { for (;;) try { for (;;); } catch {} })() }}', onError: continue }";
    fails(Json::Null, text, Code::CpuLimit, "expressionTime=100ms was reached: the expression on line 2");
    let endless =
        "{ while: { condition: 'index < 9000', steps: [{ while: { condition: 'index < 9000', steps: [] } }] } }";
    fails(Json::Null, &format!("taskTimeout: 50ms\nsteps: [{endless}]"), Code::TaskTimeout, "taskTimeout=50ms");
}

#[test]
fn a_post_that_has_worked_is_not_retried_when_its_answer_breaks_off() {
    let text = "steps:\n  - { http: { method: POST, url: 'http://x/broken' }, retries: 2, backoff: 1ms }";
    flow(Json::Null, text, |world, run| {
        assert_eq!((world.paths().as_str(), world.run(run).status()), ("broken", Status::Failed));
    });
}

#[test]
fn a_value_in_a_body_that_is_written_as_text_stays_a_value() {
    for (kind, body, expected) in [
        (
            "application/json",
            r#"{"\"": "${{ input }}", "b": ${{ input }}, "c": ${{ JSON.stringify([1]) }}}"#,
            r#"{"\"": "\",<&=", "b": "\",<&=", "c": [1]}"#,
        ),
        ("application/x-www-form-urlencoded", "a=${{ input }}", "a=%22%2C%3C%26%3D"),
        ("text/xml", "<a>${{ input }}</a>", "<a>&#34;,&#60;&#38;=</a>"),
        ("text/plain", "a ${{ input }}", "a \",<&="),
    ] {
        let request =
            format!("{{ method: POST, url: 'http://x/', headers: {{ Content-Type: {kind} }}, body: '{body}' }}");
        let text = format!("steps: [{{ id: a, http: {request} }}]\noutput: ${{{{ steps.a.body.body }}}}");
        returns(json!("\",<&="), &text, json!(expected));
    }
}

#[test]
fn a_handler_sees_an_errors_cause() {
    let text = r#"
steps:
  - id: a
    code: "throw new Error('outer', { cause: new Error('inner', { cause: { status: 502 } }) })"
    retries: 0
    onError: [{ id: b, set: 1 }]
output: ${{ steps.a.error.cause }}"#;
    returns(Json::Null, text, json!({ "name": "Error", "message": "inner", "cause": { "status": 502 } }));
}

#[test]
fn a_locale_method_in_an_expression_gives_nodes_answer_or_fails() {
    returns(json!(1234.5), "steps: []\noutput: ${{ input.toLocaleString() }}", json!("1,234.5"));
    let german = "steps: []\noutput: ${{ input.toLocaleString('de') }}";
    fails(json!(1234.5), german, Code::ExpressionFailed, "does not support the locale");
}
