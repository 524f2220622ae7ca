//! Tests of the retries, errors and values of steps.

use serde_json::json;

use super::*;

#[test]
fn what_a_step_throws_decides_what_follows() {
    for (thrown, options, attempts, caught) in [
        ("new Error('m')", "", 6, "Error"),
        ("new TypeError('m')", "retries: 2", 3, "TypeError"),
        ("new (class Declined extends Error {})('m')", "retries: 0", 1, "Declined"),
        ("'m'", "retries: 0", 1, "Error"),
        ("new NonRetryableError('m')", "", 1, "NonRetryableError"),
        ("new RetryAfterError('m', '2ms')", "retries: 1, backoff: '1h'", 2, "RetryAfterError"),
        ("new RetryAfterError('m', new Date())", "retries: 1, backoff: '1h'", 2, "RetryAfterError"),
    ] {
        let mut bench = Bench::new(&format!(
            "return step.run('s', ({{ attempt }}) => {{ console.log(attempt); throw {thrown} }}, {{ backoff: 1, ...{{ {options} }} }})
                 .catch((error) => [error.name, error.message, error instanceof Error])"
        ));
        assert_eq!(bench.finish(), Ok(json!([caught, "m", true])), "{thrown}");
        assert_eq!(bench.messages(), (1..=attempts).map(|attempt| attempt.to_string()).collect::<Vec<_>>(), "{thrown}");
    }
}

#[test]
fn a_fatal_error_fails_the_run_even_if_caught() {
    let mut bench =
        Bench::new("await step.run('s', () => { throw new FatalError('no') }).catch(() => console.log('on'))");
    assert_eq!(
        bench.finish().map_err(|failure| (failure.code, failure.name)),
        Err((Code::FatalError, "FatalError".into()))
    );
    assert!(bench.logs().is_empty());
}

#[test]
fn an_error_keeps_its_plain_properties() {
    let thrown = "Object.assign(new NonRetryableError(), { status: 402, request: { secret: 1 } })";
    assert_eq!(
        output(&format!("return step.run('s', () => {{ throw {thrown} }}).catch((e) => ({{ ...e }}))")),
        json!({ "status": 402 })
    );
}

#[test]
fn each_attempt_gets_its_timeout_and_an_abort_signal() {
    for stall in [
        "await new Promise(() => {})",
        "await new Promise((done) => setTimeout(done, 1e6))",
        "for (;;);",
        "for (;;) await 0",
    ] {
        let mut bench = Bench::new(&format!(
            "let aborts = 0;
             return step.run('s', async ({{ attempt, signal }}) => {{
                 signal.addEventListener('abort', () => aborts++);
                 if (attempt < 3) {{ {stall} }}
                 return [attempt, aborts];
             }}, {{ timeout: '250ms', backoff: 0 }})"
        ));
        assert_eq!(bench.finish(), Ok(json!([3, 2])), "{stall}");
    }
    let failure = failure("await step.run('s', () => new Promise(() => {}), { timeout: '5ms', retries: 0 })");
    assert_eq!((failure.code, failure.name.as_str()), (Code::StepTimeout, "TimeoutError"));
}

#[test]
fn a_value_that_json_would_damage_is_one_error_with_its_path() {
    for (value, expected) in [
        ("({ a: [0, new Map()] })", "a Map at $.a[1]"),
        ("new Set()", "a Set at $"),
        ("({ 'a b': 1n })", "a BigInt at $[\"a b\"]"),
        ("[new Response('')]", "a Response at $[0]"),
        ("{ const a = { b: {} }; a.b.c = a; return a }", "a cycle at $.b.c"),
        ("[NaN]", "NaN at $[0]"),
        ("({ f() {} })", "a function at $.f"),
        ("[new Uint8Array(1)]", "a Uint8Array at $[0]"),
        ("[Promise.resolve()]", "a Promise at $[0]"),
        ("[new Error()]", "an Error at $[0]"),
        ("new Date(NaN)", "an invalid Date at $"),
        ("{ let a = []; for (let i = 0; i < 1e5; i++) a = [a]; return a }", "too deep a nesting"),
    ] {
        let message = format!("the output of step \"s\" cannot be stored as JSON: {expected}");
        let body =
            format!("return step.run('s', () => {value}).catch((e) => [e instanceof InvalidValueError, e.message])");
        assert_eq!(output(&body), json!([true, message]));
    }
    assert_eq!(failure("return new Map()").code, Code::InvalidValue);
}

#[test]
fn ordinary_values_come_back() {
    let body = "const shared = { n: 1 };
        const value = await step.run('s', () => [shared, shared, new (class { x = 1 })(), new URL('http://a.test'), { u: undefined }]);
        const text = '\\0\\ud800\\u2028😀';
        return [value, await step.run('u', () => {}) === undefined, await step.run('t', () => text) === text];";
    assert_eq!(output(body), json!([[{ "n": 1 }, { "n": 1 }, { "x": 1 }, "http://a.test/", {}], true, true]));
}

#[test]
fn a_value_may_be_as_large_as_the_limit() {
    let body = "const sized = (length) => step.run('s', () => 'x'.repeat(length - 2)).then(() => 'ok', (error) => error.message);
                return [await sized(1000), await sized(1001)]";
    let mut bench = Bench { limits: Limits { value_bytes: 1000, ..Limits::default() }, ..Bench::new(body) };
    let refusal = "limit maxStepOutputBytes=1000 was reached: the output of step \"s\" has 1001 bytes of JSON";
    assert_eq!(bench.finish(), Ok(json!(["ok", refusal])));
}

#[test]
fn steps_beyond_the_concurrency_limit_are_queued() {
    // The first 2,000 steps all wait for the last step.
    let body = "const early = Array.from({ length: 2000 }, () => step.run('early', async () => await last));
                const last = step.run('last', () => 7);
                return [...new Set(await Promise.all(early))];";
    assert_eq!(output(body), json!([7]));
}

#[test]
fn misuse_is_named() {
    for (body, code, expected) in [
        ("await fetch('http://a.test')", Code::WorkflowFailed, "fetch can be used only inside a step"),
        ("setTimeout(() => {})", Code::WorkflowFailed, "or use step.sleep"),
        (
            "await step.run('a', async () => { await 0; await step.run('b', () => 1) }, { retries: 0 })",
            Code::StepFailed,
            "inside another step",
        ),
        (
            "await step.run('a', () => fetch('file:///etc/hosts'), { retries: 0 })",
            Code::StepFailed,
            "only http and https",
        ),
        ("await step.run('a', () => 1, { retry: 1 })", Code::WorkflowFailed, "has no option \"retry\""),
        ("await step.run('a', () => 1, { retries: -1 })", Code::WorkflowFailed, "whole number"),
        ("await step.run(() => 1)", Code::WorkflowFailed, "name must be a string"),
        ("await step.run('', () => 1)", Code::WorkflowFailed, "1 to 256 bytes"),
        ("await step.sleep('a', 'soon')", Code::WorkflowFailed, "\"soon\" is not a duration"),
        ("await step.sleepUntil('a', 'soon')", Code::WorkflowFailed, "soon is not a time"),
        ("await new Promise(() => {})", Code::NeverSettles, "nothing can settle"),
        ("await step.run('a', () => new Promise(() => {}))", Code::NeverSettles, "step \"a\" awaits"),
        ("throw { toJSON() { throw 1 } }", Code::WorkflowFailed, "cannot be shown"),
    ] {
        let failure = failure(body);
        assert!(failure.code == code && failure.message.contains(expected), "{body}: {failure:?}");
    }
}

#[test]
fn traces_show_the_users_lines() {
    let helper = "// A comment.\ninterface Unused {\n  a: 1;\n}\n\nexport function explode(): never {\n  throw new Error('boom');\n}";
    let main = module(
        "import { explode } from './lib/helper';",
        "console.error(new Error('seen'));\n\nawait step.run('s', () => explode(), { retries: 0 })",
    );
    let mut bench = Bench::of_files(&[("main.ts", &main), ("lib/helper.ts", helper)]);
    let stack = bench.finish().unwrap_err().stack.unwrap();
    let lines: Vec<&str> = stack.lines().collect();
    assert!(lines.len() == 3 && lines[0] == "Error: boom", "{stack}");
    assert!(lines[1].starts_with("    at explode (lib/helper.ts:7:") && lines[2].contains("(main.ts:5:"), "{stack}");
    assert!(
        bench.messages()[0].contains("(main.ts:3:") && !bench.messages()[0].contains("stepwell:"),
        "{:?}",
        bench.messages()
    );
}

#[test]
fn logs_are_capped_once() {
    let mut bench = Bench::new(
        "for (let line = 0; line < 11000; line++) console.log('a'); await step.sleep('s', 500); console.log('b')",
    );
    bench.finish().unwrap();
    assert_eq!(bench.logs().len(), 10_001);
    assert!(bench.messages()[10_000].contains("the rest are dropped"));
}
