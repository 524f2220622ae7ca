use serde_json::json;

use super::*;

impl World {
    fn redo(&mut self, run: RunId, keeps: Option<Keeps>) -> RunId {
        let FactKind::Accepted(acceptance) = self.histories[&run][0].kind.clone() else { panic!() };
        let (memo, version) = (Memo::new(), VersionChoice::Published);
        self.act(Action::Redo(Box::new(Redo {
            run,
            acceptance: *acceptance,
            memo,
            version,
            keeps,
            ended_at: Timestamp::now(),
        })))
    }

    fn reset(&mut self, run: RunId, step: Option<&str>) -> RunId {
        self.redo(run, Some(Keeps::Results(step.map(|name| StepId { name: name.into(), occurrence: 1, undo: false }))))
    }

    /// How often the path was sent, and with how many keys.
    fn keys(&self, path: &str) -> (usize, usize) {
        let keys: Vec<_> = self.requests.iter().filter(|(other, _)| other == path).map(|(_, key)| key).collect();
        (keys.len(), keys.iter().collect::<std::collections::BTreeSet<_>>().len())
    }
}

#[test]
fn a_reset_keeps_what_worked_and_repeats_what_failed() {
    let body = |path: &str| {
        format!(
            "const began = Date.now() + Math.random(), first = await step.waitForSignal('go');
             await step.run(`named after ${{began}}`, () => post('a'));
             await step.run('caught', () => post('refused-before')).catch(() => step.run('instead', () => post('instead')));
             try {{ await step.run('b', () => post('{path}')); }}
             catch (error) {{ await step.run('notify', () => post('notify')); throw new Error(`wrapped ${{error}}`); }}
             return [first, await step.waitForSignal('go'), run.originalRunId]"
        )
    };
    in_every_mode(&body("refused"), |world, run| {
        world.ask(signal(run, "go", 1));
        world.signal(run, "go", 2);
        let again = world.reset(run, None);
        world.deploy(&body("b"));
        let fixed = world.reset(again, None);
        assert_eq!(world.paths(), "a refused-before instead refused notify refused b");
        assert_eq!(world.output(fixed), json!([1, 2, run]));
    });
}

#[test]
fn keys_are_equal_after_a_reset_or_a_retry_unless_the_step_was_undone() {
    let body = "const outside = step.idempotencyKey('payment'), undo = () => {};
                await step.run('plain', ({ idempotencyKey }) => post('plain', idempotencyKey));
                await step.run('named', () => post('named', step.idempotencyKey('other')));
                await step.run('own', ({ idempotencyKey }) => post('own', idempotencyKey), { undo });
                await step.run('sent', () => post('sent', outside), { undo });
                throw new Error()";
    let keys = |world: &World| ["plain", "named", "own", "sent"].map(|path| world.keys(path));
    with_options(r#"{"retry": {"initialInterval": "1ms", "maximumAttempts": 3}}"#, body, |world, _| {
        assert_eq!(keys(world), [(3, 1), (3, 1), (3, 3), (3, 3)]);
    });
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        assert_eq!(keys(world), [(1, 1), (1, 1), (2, 2), (2, 2)]);
        world.reset(second, Some("named"));
        assert_eq!(keys(world), [(1, 1), (2, 1), (3, 3), (3, 3)]);
        world.redo(run, None);
        assert_eq!(keys(world), [(2, 2), (3, 2), (4, 4), (4, 4)]);
    });
}

#[test]
fn a_reset_repeats_a_change_in_doubt_only_when_told_to() {
    in_every_mode("await step.run('a', () => post('a')); await step.run('b', () => post('hang'))", |world, run| {
        let second = world.reset(run, None);
        assert_eq!((world.run(run).status(), world.paths()), (Status::Terminated, "a hang".into()));
        assert_eq!(world.run(second).error().unwrap().code, Code::OutcomeUnknown);
        world.reset(second, None);
        assert_eq!(world.paths(), "a hang hang");
    });
}

#[test]
fn the_kept_steps_of_a_reset_are_undone_if_it_fails() {
    let body = "await step.run('a', () => post('a'), { undo: (result) => post(`undo-${result}`) });
                if (await step.waitForSignal('fail')) throw new Error()";
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        world.signal(second, "fail", true);
        assert_eq!(world.paths(), "a undo-a");
    });
}
