use serde_json::json;

use super::*;

impl World {
    /// Starts another run of `w` under this plan.
    fn under_plan(&mut self, plan: &str, input: impl ToString) -> RunId {
        self.limits =
            Arc::new(Limits { plans: [(STANDARD_PLAN, parse_options(plan).unwrap())].into(), ..Limits::default() });
        self.act(Action::Start(Box::new(StartSpec::new("w".into(), Document::new(input.to_string().into())))))
    }

    fn message(&self, run: RunId) -> &str {
        self.run(run).error().map_or("", |error| &error.message)
    }
}

#[test]
fn only_first_attempts_of_code_count_as_steps_and_undos_still_run() {
    let body = "for (let done = 0; done < input; done++) {
                  await step.run('x', ({ attempt }) => { if (attempt < 2) throw new Error(); }, { backoff: 1, undo: () => post('undo') });
                  await step.sleep('nap', 1);
                }";
    in_every_mode(body, |world, _| {
        let [below, above] = [3, 4].map(|steps| world.under_plan(r#"{"stepsPerRun": 3}"#, steps));
        assert_eq!((world.run(below).status(), world.paths()), (Status::Completed, "undo undo undo".into()));
        assert!(world.message(above).starts_with("limit stepsPerRun=3 "));
    });
}

#[test]
fn cpu_time_is_limited_for_a_dispatch_and_for_a_run() {
    let body = "for (let done = 0; done < input; done++) {
                  await step.run('x', () => { for (let count = 0; count < (input === 1 ? Infinity : 2e4); count++); });
                  await step.sleep('nap', 1);
                }";
    in_every_mode(body, |world, _| {
        let plan = r#"{"cpuPerDispatch": "150ms", "cpuPerRun": "200ms"}"#;
        let [below, endless, long] = [2, 1, 1_000_000].map(|rounds| world.under_plan(plan, rounds));
        assert_eq!(world.run(below).status(), Status::Completed);
        assert!(world.message(endless).starts_with("limit cpuPerDispatch=150ms "));
        assert!(world.message(long).starts_with("limit cpuPerRun=200ms "), "{}", world.message(long));
    });
}

#[test]
fn a_rate_limit_spaces_first_attempts_and_retries_across_runs() {
    let child = "return step.run('x', ({ attempt }) => { if (attempt < 2) throw new Error(); return Date.now(); },
                   { backoff: 0, rateLimit: { limit: 10, period: '1s', key: 'api' } })";
    let body = format!(
        "const began = await step.run('now', () => Date.now());
                        const times = await Promise.all([1, 2, 3].map(() => step.call('c', 'child', `{child}`)));
                        return Math.max(...times) - began >= 495"
    );
    in_every_mode(&body, |world, run| assert_eq!(world.output(run), json!(true)));
    in_every_mode("await step.run('x', () => 1, { rateLimit: { limit: 0, period: '1s' } })", |world, run| {
        assert!(world.message(run).contains("rateLimit of step \"x\": limit"), "{}", world.message(run));
    });
}

#[test]
fn a_history_is_limited_also_when_it_comes_in_one_report() {
    in_every_mode("for (let done = 0; done < 201; done++) await step.run('x', () => 1)", |world, run| {
        assert!(world.message(run).starts_with("limit historyEvents=200 "), "{}", world.message(run));
    });
}

#[test]
fn a_step_inside_a_step_is_not_tried_again() {
    in_every_mode("await step.run('outer', () => step.run('inner', () => 1))", |world, run| {
        assert!(world.message(run).contains("inside another step"), "{}", world.message(run));
    });
}
