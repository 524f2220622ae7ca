//! Tests of what users' tests can do, and of the errors that they report.

use super::{compile, on_big_stack};
use crate::Project;

/// Runs a test with the body `test` against a workflow `w` with the body `workflow`, and returns the test's failure.
fn failure(workflow: &str, test: &str) -> Option<String> {
    let workflow = format!(
        "import {{ workflow }} from 'stepwell';
         export default workflow({{ name: 'w', triggers: [{{ event: 'go' }}, {{ every: '1s' }}] }},
           async ({{ input, step, run, state, secrets }}) => {{ {workflow} }});"
    );
    let test = format!(
        "import {{ NonRetryableError }} from 'stepwell'; import {{ expect, test }} from 'stepwell/test'; import w from './w.ts';
         test('it', async (t) => {{ {test} }});"
    );
    on_big_stack(|| {
        let (mut tests, workflows): (Vec<_>, _) = compile(&[("w.ts", &workflow), ("w.test.ts", &test)])
            .into_iter()
            .partition(|bundle| bundle.entry == "w.test.ts");
        Project::new(workflows).unwrap().open(tests.remove(0)).unwrap().run(0).failure
    })
}

#[track_caller]
fn passes(workflow: &str, test: &str) {
    assert_eq!(failure(workflow, test), None);
}

#[track_caller]
fn fails(workflow: &str, test: &str, cause: &str) {
    let failure = failure(workflow, test).unwrap_or_default();
    assert!(failure.contains(cause), "{workflow}: {failure}");
}

const RUN: &str = "await (await t.start(w)).result()";

#[test]
fn time_passes_only_when_it_is_skipped() {
    passes(
        "const began = Date.now();
         for (let day = 0; day < 30; day++) await step.sleep('day', '1d');
         await step.run('pause', () => new Promise((resolve) => setTimeout(resolve, 5000)));
         return Date.now() - began",
        "const run = await t.start(w);
         await t.skip('2d');
         expect((await run.steps()).map((step) => step.status)).toEqual(['completed', 'completed', 'sleeping']);
         expect(await run.result()).toBe(30 * 86_400_000 + 5000)",
    );
    fails("await step.waitForSignal('go')", RUN, r#"never end by itself: in step "go", it waits on: signal"#);
}

#[test]
fn mocks_stand_in_for_steps_tasks_requests_and_secrets() {
    passes(
        "const post = async () => {
           const headers = { key: await secrets.get('KEY') };
           const answer = await fetch('https://pay.test/charges?a=1', { method: 'POST', headers, body: 'é' });
           if (!answer.ok) throw new Error();
           return [await answer.text(), await state.increment('n')];
         };
         return [await step.run('a', () => 0), await step.run('b', post), await step.task('c', { queue: 'q', input: 4 }),
                 await step.run('d', () => 0).catch((error) => error.message)]",
        "t.setSecret('KEY', 'k');
         t.mockStep('a', { id: 1 });
         t.mockStep('c', ({ input, attempt }) => { if (attempt < 3) throw new Error(); return input * attempt; });
         t.mockStep('d', () => { throw new NonRetryableError('no'); });
         t.mockFetch('POST https://*.test/charges', async (request) =>
           new Response(await request.text(), { status: t.requests.length === 1 ? 429 : 200 }));
         expect(await (await t.start('w')).result()).toEqual([{ id: 1 }, ['é', 1], 12, 'no']);
         expect(t.requests).toMatchObject([{ body: 'é', headers: { key: 'k' } }, { method: 'POST' }])",
    );
    let post = "await step.run('a', async () => (await fetch('https://x.test/', { method: 'POST' })).ok)";
    fails(post, &format!("t.mockFetch('*', () => {{ throw new Error('cut'); }}); {RUN}"), "OUTCOME_UNKNOWN");
    let caught = format!("{post}.catch(() => {{}})");
    fails(&caught, &format!("try {{ {RUN} }} catch {{}}"), "nothing answers POST https://x.test/");
    fails(&caught, &format!("t.mockFetch('*', () => expect(1).toBe(2)); {RUN}"), "expected 1 to be 2");
    fails("await step.task('t', { queue: 'q' })", RUN, r#"no worker has the task "t""#);
}

#[test]
fn a_test_talks_to_its_run() {
    passes(
        "let total = input;
         run.onQuery('total', () => total);
         run.onUpdate('add', (more) => (total += more), { validate: (more) => more > 0 });
         total += await step.waitForSignal('more');
         const verdicts = await Promise.all([step.approval('a'), step.approval('b')]);
         await step.run('book', () => verdicts.map((it) => it.decision).join(), { undo: () => {} });
         await step.waitForEvent('never')",
        "const [run] = await t.emit('go', 1);
         await run.signal('more', 2);
         expect([await run.update('add', 4), await run.query('total')]).toEqual([7, 7]);
         await expect(run.update('add', -1)).rejects.toThrow();
         expect(await run.get()).toMatchObject({ status: 'held' });
         await run.reject({ step: 'b' });
         await run.approve();
         await expect(run.approve()).rejects.toThrow('no such open approval');
         await run.cancel();
         await expect(run.result()).rejects.toThrow(/cancelled/);
         expect((await run.steps()).slice(-3)).toMatchObject([{ output: 'approved,rejected' }, {}, { kind: 'undo' }])",
    );
}

#[test]
fn code_that_takes_another_path_on_resume_is_named() {
    let set = "let seen = false; await step.run('look', () => { seen = true; });";
    let many = "for (let i = 0; i < 250; i++) await step.run('n', () => i);";
    for (rest, cause) in [
        ("if (seen) await step.run('pay', () => 1)", r#"after step "look": it called step "pay" at first, but not on"#),
        ("await step.run(`pay ${seen}`, () => 1)", r#"step "pay true" at first, and step "pay false" on resume"#),
        ("if (!seen) await step.sleep('nap', 1)", r#"it called step "nap" on resume, but not at first"#),
        ("return seen", "it returned true at first, and returned false on resume"),
    ] {
        fails(&format!("{set} {rest}"), RUN, cause);
    }
    fails(&format!("{many} {set} if (seen) await step.run('pay', () => 1); {many}"), RUN, r#"step "pay" at first"#);
}

#[test]
fn code_that_repeats_itself_is_not_blamed() {
    for workflow in [
        "await step.run(`${Math.random()} ${Date.now()} ${crypto.randomUUID()}`, () => Math.random()); return Date.now()",
        "const branch = async (n) => { await step.sleep('a', n); await step.run('b', () => n); await step.sleep('c', 9 - n); };
         await Promise.all([3, 1, 2].map(branch))",
        "const slow = () => new Promise((resolve) => setTimeout(resolve, 9000));
         const quick = async () => [await step.run('a', () => 1), await step.run('b', () => 2)];
         if (!(await Promise.race([step.run('slow', slow), quick()]))) throw new Error('the slow one won')",
        "await step.run('a', () => 1); if (input < 3) await run.continueAsNew(input + 1)",
        "if (!input) await Promise.all([step.call('child', 'w', 1), step.run('a', () => 1), step.emit('e', 'other')])",
        "for (let i = 0; i < 1000; i++) await (i % 2 ? step.run('a', () => i) : step.sleep('b', '1h'))",
    ] {
        passes(workflow, RUN);
    }
    fails(
        "await step.run('a', () => 1, { undo: () => {} }); throw new Error('own')",
        RUN,
        "WORKFLOW_FAILED, Error: own",
    );
}

#[test]
fn a_failed_expectation_shows_its_values_and_its_line() {
    for (test, cause) in [
        ("expect({ a: [1] }).toEqual({ a: [1, 2] })", r#"expected {"a":[1]} to equal {"a":[1,2]}"#),
        ("expect({ a: 1, b: 2 }).toEqual({ a: 1 })", "w.test.ts:2:"),
        ("expect([{ a: 1 }]).toMatchObject([{ a: 2 }])", "to match object"),
        ("expect('abc').not.toContain('b')", r#"expected "abc" not to contain "b""#),
        ("expect(new Date(1)).toEqual(new Date(2))", "to equal"),
        ("await expect(Promise.resolve(1)).rejects.toThrow()", "got the value 1"),
        ("await t.start('missing')", "WORKFLOW_NOT_FOUND"),
        ("await new Promise(() => {})", "nothing can settle"),
    ] {
        fails("", test, cause);
    }
}
