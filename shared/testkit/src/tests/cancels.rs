use serde_json::json;

use super::*;

#[test]
fn every_wait_throws_and_clean_up_still_runs() {
    let waits = [
        "step.sleep('x', '1h')",
        "step.waitForSignal('x')",
        "step.waitForEvent('x')",
        "step.approval('x')",
        "step.run('x', () => { throw new Error(); })",
        "step.run('x', ({ signal }) => new Promise((resolve) => signal.addEventListener('abort', () => resolve(1))))",
    ];
    for wait in waits {
        let body = format!(
            "try {{ await {wait}; }} finally {{ await step.sleep('nap', 1); await step.run('clean', () => post('clean')); }}"
        );
        in_every_mode(&body, |world, run| {
            world.control(run, Control::Cancel);
            assert_eq!((world.run(run).status(), world.paths()), (Status::Cancelled, "clean".into()), "{wait}");
            assert_eq!(world.run(run).error().unwrap().message, "cancelled by test");
        });
    }
}

#[test]
fn code_that_handles_a_cancel_may_continue_and_be_cancelled_again() {
    let body = "let seen = 0;
                while (seen < 2) await step.waitForSignal('x').catch((error) => (seen += error instanceof CancelledError));
                return seen";
    in_every_mode(body, |world, run| {
        world.control(run, Control::Cancel);
        assert_eq!(world.run(run).status(), Status::Sleeping);
        world.control(run, Control::Pause);
        world.control(run, Control::Cancel);
        assert_eq!(world.output(run), json!(2));
    });
}

const SAGA: &str = "const undo = (name) => ({ undo: (result) => post(`undo-${name}-${result}`) });
                    await step.run('a', () => post('a'), undo('a'));
                    await step.run('plain', () => post('plain'));
                    await step.run('b', () => post('b'), undo('refused'));";

#[test]
fn undos_run_newest_first_however_the_run_stops() {
    for (options, rest, status, more) in [
        ("{}", "await step.run('c', () => post('refused'), undo('c'))", Status::Failed, "refused "),
        ("{}", "throw new Error()", Status::Failed, ""),
        (
            "{}",
            "await step.run('c', () => { throw new FatalError(); }).catch(() => step.run('d', () => post('d')))",
            Status::Failed,
            "",
        ),
        ("{}", "await step.sleep('nap', '1h')", Status::Cancelled, ""),
        (
            "{}",
            "await step.run('c', ({ signal }) => post('hang', '', signal), undo('c'))",
            Status::Cancelled,
            "hang undo-c-undefined ",
        ),
        (r#"{"taskTimeout": "50ms"}"#, "for (;;);", Status::Failed, ""),
        (
            r#"{"runTimeout": "1s"}"#,
            "await step.run('c', () => post('hang', 'key'), undo('c'))",
            Status::TimedOut,
            "hang undo-c-undefined ",
        ),
        // The step that is still running finishes first.
        (
            "{}",
            "const slow = () => new Promise((resolve) => setTimeout(resolve, 20)).then(() => post('c'));
             await Promise.all([step.run('c', slow, undo('c')), step.run('d', () => post('refused'))])",
            Status::Failed,
            "refused c undo-c-c ",
        ),
    ] {
        with_options(options, &format!("{SAGA} {rest}"), |world, run| {
            if status == Status::Cancelled {
                world.control(run, Control::Cancel);
            }
            while world.run(run).is_open() && status == Status::TimedOut {
                world.settle();
            }
            assert_eq!(world.paths(), format!("a plain b {more}undo-refused-b undo-a-a"), "{rest}");
            assert_eq!((world.run(run).status(), world.run(run).state().failed_undos), (status, 1), "{rest}");
        });
    }
}

#[test]
fn no_undo_runs_after_a_terminate_or_a_completion() {
    for terminates in [true, false] {
        in_every_mode(&format!("{SAGA} await step.waitForSignal('x')"), |world, run| {
            if terminates {
                world.control(run, Control::Terminate)
            } else {
                world.signal(run, "x", 1)
            }
            assert_eq!((world.run(run).is_open(), world.paths()), (false, "a plain b".into()));
        });
    }
}

#[test]
fn an_undo_is_retried_and_gets_a_large_result() {
    let body = "await step.run('a', () => 'x'.repeat(40_000), {
                  backoff: 1,
                  undo: (result, { attempt }) => { if (attempt < 3) throw new Error(); return post(result.length); },
                });
                throw new Error('the cause')";
    in_every_mode(body, |world, run| {
        assert_eq!((world.paths(), &*world.run(run).error().unwrap().message), ("40000".into(), "the cause"));
    });
}

#[test]
fn a_child_cleans_up_before_its_cancelled_parent() {
    let body = "await step.run('a', () => 1, { undo: () => post('parent') });
                await step.start('free', 'child', `await step.waitForSignal('x')`, { workflowId: 'free' });
                const shared = step.call('shared', 'child', '', { workflowId: 'free', conflictPolicy: 'use_existing' }).catch(() => {});
                await step.call('own', 'child', `await step.run('b', () => 1, { undo: () => post('child') }); await step.sleep('x', '1h')`)";
    in_every_mode(body, |world, run| {
        world.control(run, Control::Cancel);
        let open: Vec<_> =
            world.state.runs().filter(|run| run.is_open()).map(|run| run.workflow_id.as_deref()).collect();
        assert_eq!(
            (world.run(run).status(), world.paths(), open),
            (Status::Cancelled, "child parent".into(), vec![Some("free")])
        );
    });
}
