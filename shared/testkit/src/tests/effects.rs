//! Tests that nothing repeats a side effect that has happened or may have happened.

use serde_json::json;

use super::resets::step_named;
use super::*;

const RETRY: &str = r#"{"retry": {"initialInterval": "1ms", "maximumAttempts": 3}}"#;

fn unknown_effects(world: &World, run: RunId) -> Vec<String> {
    let effects = world.run(run).unknown_effects();
    effects.map(|(step, effect)| format!("{} {}", step.describe(), effect.request.as_deref().unwrap_or("-"))).collect()
}

#[test]
fn a_workflow_is_not_retried_past_a_side_effect_without_a_result() {
    let wrapped = "await step.run('pay', () => post('gateway')).catch(() => { throw new Error('mine') })";
    let thrown = "await step.run('pay', async () => { await post('paid'); throw new Error('parsing') })";
    let in_a_child = r#"await step.call('c', 'child', "await step.run('pay', () => post('gateway')).catch(() => {})");
                        throw new Error('later')"#;
    for (body, path) in [(wrapped, "gateway"), (thrown, "paid"), (in_a_child, "gateway")] {
        with_options(RETRY, body, |world, run| {
            let message = &world.run(run).error().unwrap().message;
            assert!(message.contains("not retried") && message.contains(&format!("POST http://x/{path}")), "{message}");
            assert_eq!((world.last(run), world.paths()), (run, path.into()));
        });
    }
}

#[test]
fn a_timeout_during_a_side_effect_is_not_retried() {
    let options = r#"{"runTimeout": "300ms", "retry": {"initialInterval": "1ms", "maximumAttempts": 3}}"#;
    with_options(options, "await step.run('pay', () => post('hang'))", |world, run| {
        assert_eq!((world.run(run).status(), world.last(run), world.paths()), (Status::TimedOut, run, "hang".into()));
        assert_eq!(unknown_effects(world, run), ["step \"pay\" POST http://x/hang"]);
        assert_eq!(world.try_reset_or_rerun(run, None, false).unwrap_err().code, Code::WouldRepeatChange);
    });
}

#[test]
fn a_workflow_retry_inherits_its_side_effects_and_what_led_to_them() {
    let body = "const invoices = await step.run('list', () => ['a', 'b', 'refused-once'].slice(run.attempt - 1));
                const go = await step.waitForSignal('go');
                for (const invoice of invoices) await step.run('charge', () => post(invoice));
                return [go, await step.run('attempt', () => run.attempt), await step.waitForSignal('go')]";
    with_options(RETRY, body, |world, run| {
        world.submit_only(signal(run, "go", 1));
        world.signal(run, "go", 2);
        assert_eq!(world.paths(), "a b refused-once refused-once");
        assert_eq!(world.output(world.last(run)), json!([1, 2, 2]));
    });
}

#[test]
fn a_workflow_with_no_side_effects_is_retried_from_the_top() {
    let body = "const attempt = await step.run('read', () => run.attempt);
                await step.run('model', () => post('model'), { idempotent: true });
                const ready = await step.call('c', 'child', `return ${run.attempt} > 2`);
                if (!ready) throw new Error();
                return attempt";
    with_options(RETRY, body, |world, run| {
        assert_eq!((world.output(world.last(run)), world.paths()), (json!(3), "model model model".into()));
    });
}

#[test]
fn a_workflow_retry_repeats_an_unknown_side_effect_only_under_its_key() {
    let body = |key| format!("await step.run('pay', ({{ idempotencyKey }}) => post('gateway-once', {key}))");
    with_options(RETRY, &body("idempotencyKey"), |world, run| {
        assert_eq!((world.run(world.last(run)).status(), world.keys("gateway-once")), (Status::Completed, (2, 1)));
        assert_eq!((unknown_effects(world, run).len(), unknown_effects(world, world.last(run)).len()), (1, 0));
    });
    with_options(RETRY, &body("crypto.randomUUID()"), |world, run| {
        let error = world.run(world.last(run)).error().unwrap();
        assert_eq!((error.code, world.keys("gateway-once")), (Code::OutcomeUnknown, (1, 1)));
    });
}

#[test]
fn a_workflow_retry_does_not_start_signal_or_emit_again() {
    let body = r#"await step.start('s', 'child', "await step.run('pay', () => post('paid'))"); throw new Error()"#;
    with_options(RETRY, body, |world, run| {
        assert_eq!((world.run(world.last(run)).parameters().retries, world.paths()), (2, "paid".into()));
    });
}

#[test]
fn a_step_that_had_a_side_effect_is_undone_however_it_ended() {
    for (code, options, paths) in [
        ("await post('paid'); throw new Error('parsing')", "", "paid refund"),
        ("await post('paid'); throw new Error('parsing')", "idempotent: true, retries: 0", "paid refund"),
        ("await post('paid'); throw new FatalError('stop')", "", "paid refund"),
        ("await post('gateway', idempotencyKey)", "", "gateway refund"),
        ("await post('gateway')", "", "gateway refund"),
        ("await post('refused')", "", "refused"),
    ] {
        let body = format!(
            "await step.run('pay', async ({{ idempotencyKey }}) => {{ {code} }}, {{ undo: () => post('refund'), {options} }})"
        );
        in_every_mode(&body, |world, run| {
            assert_eq!((world.paths(), unknown_effects(world, run)), (paths.into(), vec![]), "{code}");
        });
    }
}

#[test]
fn a_step_whose_undo_is_unknown_counts_neither_as_done_nor_as_undone() {
    let body = "const charge = await step.run('pay', () => post('paid'), { undo: () => post('gateway-once') });
                if (run.id === run.firstRunId) throw new Error();
                return charge";
    with_options(RETRY, body, |world, run| {
        assert_eq!(unknown_effects(world, run), ["the undo of step \"pay\" POST http://x/gateway-once"]);
        assert_eq!(
            world.try_reset_or_rerun(run, Some(InheritanceScope::UpToFailure), false).unwrap_err().code,
            Code::WouldRepeatChange
        );
        assert_eq!((world.last(run), world.paths()), (run, "paid gateway-once".into()));
        let second = world.resend(run);
        assert_eq!((world.output(second), world.paths()), (json!("paid"), "paid gateway-once paid".into()));
    });
    in_every_mode(body, |world, run| {
        let second = world
            .try_reset_or_rerun(
                run,
                Some(InheritanceScope::Resolved { step: step_named("pay"), output: "1".into() }),
                false,
            )
            .unwrap();
        assert_eq!((world.output(second), world.paths()), (json!(1), "paid gateway-once".into()));
        assert_eq!(unknown_effects(world, second), [""; 0]);
    });
}

#[test]
fn a_parent_that_calls_a_child_again_does_not_repeat_its_side_effects() {
    let work = "await step.run('mail', () => post('mail'));
                await step.run('pay', async ({ idempotencyKey }) => { await post('pay', idempotencyKey); await post('refused-once') });
                return input.length > 0";
    let after_continuing =
        format!("await step.run('first', () => post('first')); await run.continueAsNew({})", json!(work));
    for (child, before) in [(work, ""), (&after_continuing, "first ")] {
        let body = format!("return step.call('c', 'child', {})", json!(child));
        let check = |world: &World, parent: RunId| {
            assert_eq!(world.paths(), format!("{before}mail pay refused-once pay refused-once"));
            assert_eq!((world.output(parent), world.keys("pay")), (json!(true), (2, 1)));
        };
        with_options(RETRY, &body, |world, run| check(world, world.last(run)));
        in_every_mode(&body, |world, run| {
            let second = world.reset(run, None);
            check(world, second);
        });
    }
}

#[test]
fn a_parent_takes_the_result_of_a_child_that_a_person_has_resolved() {
    let body = r#"return step.call('c', 'child', "return step.run('pay', () => post('gateway'))")"#;
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        assert_eq!(unknown_effects(world, second), ["step \"c\" POST http://x/gateway"]);
        let child = world.state.runs().find(|child| child.parameters().parent == Some(second)).unwrap().id;
        world
            .try_reset_or_rerun(
                child,
                Some(InheritanceScope::Resolved { step: step_named("pay"), output: "7".into() }),
                false,
            )
            .unwrap();
        let third = world.reset(second, None);
        assert_eq!((world.output(third), world.paths()), (json!(7), "gateway".into()));
        assert_eq!(unknown_effects(world, third), [""; 0]);
    });
}

#[test]
fn a_resend_of_a_parent_sends_only_what_is_unknown_in_its_child() {
    let body = r#"return step.call('c', 'child', "await step.run('a', () => post('a')); await step.run('b', () => post('gateway-once'))")"#;
    in_every_mode(body, |world, run| {
        let second = world.resend(run);
        assert_eq!(
            (world.run(second).status(), world.paths()),
            (Status::Completed, "a gateway-once gateway-once".into())
        );
    });
}

#[test]
fn a_reset_from_an_earlier_step_stops_at_a_side_effect_that_has_happened() {
    let body = "await step.run('read', () => 1); await step.run('pay', () => post('paid'))";
    in_every_mode(body, |world, run| {
        let second = world.reset(run, Some("read"));
        assert!(world.run(second).error().unwrap().message.contains("POST http://x/paid has taken effect"));
        world.try_reset_or_rerun(second, Some(InheritanceScope::Results(Some(step_named("read")))), true).unwrap();
        assert_eq!(world.paths(), "paid paid");
    });
}

#[test]
fn a_step_that_is_declared_idempotent_afterwards_runs_again_in_a_reset() {
    let body = |options| format!("return step.run('model', () => post('gateway-once'), {{ {options} }})");
    in_every_mode(&body(""), |world, run| {
        assert!(world.run(run).error().unwrap().message.contains("`idempotent: true`"));
        world.deploy(&body("idempotent: true"));
        let second = world.reset(run, None);
        assert_eq!((world.output(second), unknown_effects(world, second)), (json!("gateway-once"), vec![]));
    });
}

#[test]
fn step_defaults_apply_to_steps_that_do_not_set_the_option() {
    let source = |defaults: &str, options: &str| {
        format!(
            "import {{ workflow }} from 'stepwell';
             export default workflow({{ name: 'w', stepDefaults: {{ backoff: '1ms', {defaults} }} }}, ({{ step }}) =>
               step.run('s', async () => {{ await fetch('http://x/paid', {{ method: 'POST' }}); throw new Error() }}, {{ {options} }}));"
        )
    };
    let flow = |defaults: &str, options: &str| {
        let code = "await fetch('http://x/paid', { method: 'POST' }); throw new Error()";
        format!("name: w\nstepDefaults: {{ backoff: 1ms, {defaults} }}\nsteps:\n  - {{ code: \"{code}\", {options} }}")
    };
    for (defaults, options, sent) in [
        ("idempotent: true, retries: 2", "", 3),
        ("idempotent: true, retries: 2", "retries: 1", 2),
        ("idempotent: true, retries: 2", "idempotent: false", 1),
        ("retries: 2", "", 1),
    ] {
        for (path, text) in [("main.ts", source(defaults, options)), ("w.flow.yaml", flow(defaults, options))] {
            with_project(
                "{}",
                |world| world.deploy_file(path, &text),
                |world, _| assert_eq!(world.requests.len(), sent, "{text}"),
            );
        }
    }
}

impl World {
    fn restore(&mut self) {
        self.guests.clear();
        let now = Timestamp::now();
        self.decide(|decider| {
            decider.emit(JournalEvent::Rebuilt(Rebuild {
                recorded_until: now,
                at: now,
                restored: true,
                settled: false,
            }));
            decider.settle();
        });
    }
}

#[test]
fn a_restored_run_waits_for_a_release_before_any_side_effect_that_could_be_a_repeat() {
    for (change, path) in [
        ("await step.run('pay', () => post('paid'))", "paid"),
        ("await step.run('pay', () => post('paid', crypto.randomUUID()))", "paid"),
        (r#"await step.call('c', 'child', "await step.run('pay', () => post('paid'))")"#, "paid"),
        ("await step.run('a', () => 1, { undo: () => post('refund') }); throw new Error()", "refund"),
        ("await run.continueAsNew(true)", "next"),
    ] {
        let body = format!(
            "if (input) return step.run('next', ({{ idempotencyKey }}) => post('next', idempotencyKey));
             await step.waitForSignal('go');
             await step.run('keyed', ({{ idempotencyKey }}) => post('keyed', `${{idempotencyKey}}-1`));
             await step.run('named', () => post('named', step.idempotencyKey('order')));
             await step.run('model', () => post('model'), {{ idempotent: true }});
             {change}"
        );
        in_every_mode(&body, |world, run| {
            world.restore();
            world.signal(run, "go", 1);
            let run = world.last(run);
            assert_eq!(
                (world.run(run).status(), world.paths()),
                (Status::Held, "keyed named model".into()),
                "{change}"
            );
            world.control(run, Control::Release);
            assert_eq!((world.run(run).is_open(), world.paths()), (false, format!("keyed named model {path}")));
        });
    }
}

#[test]
fn a_reset_or_a_cancel_does_not_release_a_restored_run() {
    in_every_mode("await step.waitForSignal('go'); await step.run('pay', () => post('paid'))", |world, run| {
        world.restore();
        world.signal(run, "go", 1);
        let second = world.reset(run, None);
        assert_eq!(world.run(second).status(), Status::Held);
        world.control(second, Control::Cancel);
        assert_eq!((world.run(second).status(), world.paths()), (Status::Cancelled, "".into()));
    });
}
