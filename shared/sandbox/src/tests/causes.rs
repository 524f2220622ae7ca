//! Tests of an error's causes, and of unhandled rejections.

use serde_json::json;

use super::*;

#[test]
fn causes_come_out_of_a_step_as_they_went_in_also_on_replay() {
    let body = "
        const inner = Object.assign(new TypeError('inner', { cause: { status: 502 } }), { code: 'E1' });
        const thrown = new Error('outer', { cause: new AggregateError([inner, 'text', new Map([[1, 2]])], 'all') });
        const { cause } = await step.run('s', () => { throw thrown }, { retries: 0 }).catch((error) => error);
        await step.sleep('replay', 1);
        const [first, ...rest] = cause.errors;
        return [cause instanceof AggregateError, first instanceof TypeError, first.code, first.cause, first.stack, rest];";
    let output = output(body);
    assert!(output[4].as_str().unwrap().contains("main.ts:4:"), "{output}");
    assert_eq!(output, json!([true, true, "E1", { "status": 502 }, output[4], ["text", "Map(1) { 1 => 2 }"]]));
}

#[test]
fn causes_are_bounded_and_cannot_hide_their_error() {
    let explained = |body: &str| failure(body).explanation();
    let circle = explained("const a = new Error('a'); a.cause = new Error('b', { cause: a }); throw a");
    assert_eq!(circle.matches("Caused by").count(), 1, "{circle}");
    assert!(
        explained("throw Object.defineProperty(new Error('a'), 'cause', { get() { throw 1 } })")
            .starts_with("Error: a")
    );
    for many in [
        "throw new AggregateError(Array.from({ length: 999 }, () => new Error('x'.repeat(9999))))",
        "let error; for (let i = 0; i < 999; i++) error = new Error('x'.repeat(9999), { cause: error }); throw error",
    ] {
        let text = explained(many);
        assert!(text.len() < 32 * 1024 && text.ends_with("\"more causes were left out\""), "{}", text.len());
    }
}

#[test]
fn a_rejection_that_nothing_handles_is_logged_once() {
    let body = "
        Promise.reject(new Error('in the workflow', { cause: 'why' }));
        console.log('before');
        step.run('forgotten', () => { throw new NonRetryableError('of a step') });
        const late = step.run('late', () => { throw new NonRetryableError('awaited later') });
        await step.run('s', async () => {
            fetch('http://a/', { method: 'POST' }).then(() => { throw new Error('after the step') });
            await Promise.reject(new Error('caught')).catch(() => {});
            try { await (async () => { throw new Error('caught too') })() } catch {}
        });
        await step.sleep('replay', 1);
        await late.catch(() => {});
        console.log('after');
        Promise.reject('at the end');";
    let mut bench = Bench::new(body);
    bench.finish().unwrap();
    let first_lines: Vec<_> = bench.messages().iter().map(|message| message.lines().next().unwrap()).collect();
    let expected = [
        "before",
        "Unhandled rejection: Error: in the workflow",
        "Unhandled rejection: Error: after the step",
        "after",
        "Unhandled rejection: Error: at the end",
        "Unhandled rejection: NonRetryableError: of a step",
    ];
    assert_eq!(first_lines, expected);
    let whole = bench.messages()[1];
    assert!(whole.contains("main.ts:4:") && whole.ends_with("Caused by: \"why\""), "{whole}");
}
