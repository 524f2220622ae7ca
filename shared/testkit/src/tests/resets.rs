use serde_json::json;

use super::*;

pub(super) fn step_named(name: &str) -> StepId {
    StepId { name: name.into(), occurrence: 1, undo: false }
}

impl World {
    pub(super) fn try_reset_or_rerun(
        &mut self,
        run: RunId,
        scope: Option<InheritanceScope>,
        resend: bool,
    ) -> Result<RunId, Refusal> {
        let HistoryEventKind::Accepted(acceptance) = self.histories[&run][0].kind.clone() else { panic!() };
        let request = ResetOrRerun {
            run,
            acceptance: *acceptance,
            memo: Memo::new(),
            version: VersionChoice::Published,
            scope,
            ended_at: Timestamp::now(),
            resend,
        };
        let acted = match self.submit(Action::ResetOrRerun(Box::new(request))) {
            Err(Rejection::Refused(refusal)) => return Err(refusal),
            acted => acted.unwrap(),
        };
        self.settle();
        Ok(acted.idempotency_record.runs[0])
    }

    #[track_caller]
    pub(super) fn reset(&mut self, run: RunId, step: Option<&str>) -> RunId {
        let scope =
            step.map_or(InheritanceScope::UpToFailure, |name| InheritanceScope::Results(Some(step_named(name))));
        self.try_reset_or_rerun(run, Some(scope), false).unwrap()
    }

    #[track_caller]
    pub(super) fn resend(&mut self, run: RunId) -> RunId {
        self.try_reset_or_rerun(run, Some(InheritanceScope::UpToFailure), true).unwrap()
    }

    /// Returns how many requests were sent to the path, and how many distinct keys they had.
    pub(super) fn keys(&self, path: &str) -> (usize, usize) {
        let keys: Vec<_> = self.requests.iter().filter(|(other, _)| other == path).map(|(_, key)| key).collect();
        (keys.len(), keys.iter().collect::<std::collections::BTreeSet<_>>().len())
    }
}

#[test]
fn a_reset_inherits_what_worked_and_repeats_what_failed() {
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
        world.submit_only(signal(run, "go", 1));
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
        assert_eq!(keys(world), [(1, 1), (1, 1), (3, 3), (3, 3)]);
    });
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        assert_eq!(keys(world), [(1, 1), (1, 1), (2, 2), (2, 2)]);
        world.reset(second, Some("named"));
        assert_eq!(keys(world), [(1, 1), (2, 1), (3, 3), (3, 3)]);
        world.try_reset_or_rerun(run, None, false).unwrap();
        assert_eq!(keys(world), [(2, 2), (3, 2), (4, 4), (4, 4)]);
    });
}

#[test]
fn a_reset_repeats_an_unknown_side_effect_only_with_resend() {
    in_every_mode("await step.run('a', () => post('a')); await step.run('b', () => post('hang'))", |world, run| {
        let second = world.reset(run, None);
        assert_eq!((world.run(run).status(), world.paths()), (Status::Terminated, "a hang".into()));
        assert_eq!(world.run(second).error().unwrap().code, Code::OutcomeUnknown);
        let third = world.reset(second, None);
        assert_eq!(world.paths(), "a hang");
        world.resend(third);
        assert_eq!(world.paths(), "a hang hang");
    });
}

#[test]
fn the_inherited_steps_of_a_reset_are_undone_if_it_fails() {
    let body = "await step.run('a', () => post('a'), { undo: (result) => post(`undo-${result}`) });
                if (await step.waitForSignal('fail')) throw new Error()";
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        world.signal(second, "fail", true);
        assert_eq!(world.paths(), "a undo-a");
    });
}

#[test]
fn a_run_is_reset_only_once_and_only_the_last_of_its_attempts() {
    let retry = r#"{"retry": {"initialInterval": "1ms", "maximumAttempts": 2}}"#;
    with_options(retry, "await step.run('pay', () => post('refused'))", |world, first| {
        let second = world.last(first);
        let refusal = world.try_reset_or_rerun(first, Some(InheritanceScope::UpToFailure), true).unwrap_err();
        assert_eq!((refusal.code, refusal.run), (Code::AlreadyReset, Some(second)));
        let third = world.reset(second, None);
        let refusal = world.try_reset_or_rerun(second, Some(InheritanceScope::UpToFailure), false).unwrap_err();
        assert_eq!((refusal.code, refusal.run), (Code::AlreadyReset, Some(third)));
        let rerun = world.try_reset_or_rerun(third, None, false).unwrap();
        assert_eq!(
            world.try_reset_or_rerun(third, Some(InheritanceScope::UpToFailure), false).unwrap_err().run,
            Some(rerun)
        );
    });
}

#[test]
fn a_reset_keeps_the_time_at_which_each_wait_ends() {
    let body = "await Promise.all([step.sleep('nap', '30d'), step.waitForSignal('go', { timeout: '20d' }),
                  step.waitForEvent('news', { timeout: '10d' }), step.approval('ok', { timeout: '5d' })])";
    let ends = |world: &World, run: RunId| {
        Vec::from_iter(world.histories[&run].iter().filter_map(|event| match &event.kind {
            HistoryEventKind::Step { event: StepEvent::CommandIssued { command: ask, .. }, .. } => ask.until(),
            _ => None,
        }))
    };
    in_every_mode(body, |world, run| {
        let second = world.reset(run, None);
        let third = world.reset(second, None);
        assert_eq!((ends(world, run).len(), ends(world, third)), (4, ends(world, run)));
    });
}

#[test]
fn a_reset_keeps_an_answer_that_the_code_had_not_seen_yet() {
    in_every_mode("return step.waitForEvent('paid')", |world, run| {
        world.submit_only(Action::Emit {
            event: "paid".into(),
            body: Document::new("7".into()),
            trigger: Value::null(),
        });
        let second = world.reset(run, None);
        assert_eq!(world.output(second), json!(7));
    });
}
