use serde_json::json;

use super::*;

#[test]
fn signals_are_read_in_order_and_an_expired_wait_takes_none() {
    let body = "const got = [await step.waitForSignal('go', { timeout: 1 }), await step.waitForSignal('start')];
                while (got.length < 5) got.push(await step.waitForSignal('go'));
                return got";
    in_every_mode(body, |world, run| {
        for number in [1, 2] {
            world.signal(run, "go", number);
        }
        assert!(
            matches!(&world.run(run).phase, Phase::Waiting(Wait { on: WaitingOn::Signal, step, .. }) if step == "start")
        );
        world.signal(run, "start", 0);
        world.signal(run, "go", 3);
        assert_eq!(world.output(run), json!([null, 0, 1, 2, 3]));
    });
}

#[test]
fn a_race_has_the_same_winner_after_a_pause_and_on_every_replay() {
    let body = "await step.waitForSignal('start');
                const winner = await Promise.race([step.sleep('nap', 900).then(() => 'nap'), step.waitForSignal('go')]);
                await step.run('note', () => post(winner));
                await step.sleep('both are in the record', 1);
                return winner";
    for (pause_before, expected) in [(0, "signal"), (950, "nap")] {
        in_every_mode(body, |world, run| {
            world.signal(run, "start", 0);
            world.control(run, Control::Pause);
            std::thread::sleep(Duration::from_millis(pause_before));
            world.submit_only(signal(run, "go", "\"signal\""));
            std::thread::sleep(Duration::from_millis(950 - pause_before));
            let Phase::Ready = world.run(run).phase else { panic!() };
            world.control(run, Control::Resume);
            assert_eq!((world.output(run), world.paths()), (json!(expected), expected.to_owned()));
        });
    }
}

#[test]
fn unread_signals_and_the_memo_follow_a_continue_as_new() {
    let body = "const got = [...(input ?? []), await step.waitForSignal('go')];
                run.upsertMemo({ [got.length]: run.firstRunId === run.id, 2: null });
                return got.length < 4 ? run.continueAsNew(got) : got";
    in_every_mode(body, |world, run| {
        for number in 1..=3 {
            world.submit_only(signal(run, "go", number));
        }
        world.settle();
        world.signal(world.last(run), "go", 4);
        assert_eq!(
            (world.run(run).status(), world.output(world.last(run))),
            (Status::ContinuedAsNew, json!([1, 2, 3, 4]))
        );
        let memo = [("1", "true"), ("3", "false"), ("4", "false")].map(|(name, json)| (name.to_owned(), json.into()));
        assert_eq!(world.run(world.last(run)).state().memo, memo.into());
    });
}

#[test]
fn continuing_is_suggested_at_the_same_point_on_every_replay() {
    let body = "while (!run.continueAsNewSuggested) await step.sleep('nap', 0);
                await step.sleep('last', 1);
                return run.historyLength";
    in_every_mode(body, |world, run| {
        let warnings = world.histories[&run].iter().filter(|event| matches!(event.kind, HistoryEventKind::Log(_)));
        assert_eq!((world.output(run), warnings.count()), (json!(41), 1));
    });
}

#[test]
fn parallel_branches_that_share_a_name_keep_their_own_results() {
    let body = "const branch = async (id) => [(await step.waitForEvent('paid', { match: { id } })).id, await step.run('x', () => id)];
                const all = Promise.all([1, 2, 3].map(branch));
                for (const id of [3, 1, 2]) await step.emit('pay', 'paid', { id });
                return all";
    in_every_mode(body, |world, run| assert_eq!(world.output(run), json!([[1, 1], [2, 2], [3, 3]])));
}

#[test]
fn each_approval_holds_its_own_branch() {
    let body = "const verdicts = await Promise.all([step.approval('a'), step.approval('b'), step.approval('c', { timeout: 1 })]);
                return verdicts.map(({ decision, by }) => [decision, by])";
    in_every_mode(body, |world, run| {
        for decision in [Decision::Rejected, Decision::Approved] {
            assert_eq!(world.run(run).status(), Status::Held);
            let open = world.send(GetApprovals {
                include_test: false,
                organization: DEFAULT_ORGANIZATION,
                run: None,
                before: None,
                limit: 9,
            });
            world.act(Action::Decide { approval: open[0].1, decision, comment: None });
        }
        assert_eq!(world.output(run), json!([["approved", "test"], ["rejected", "test"], ["expired", null]]));
    });
}

#[test]
fn children_settle_their_parents_wait() {
    let body = "const call = (input, options) => step.call('call', child, input, options).catch((error) =>
                  [error instanceof ChildFailedError, error instanceof RefusedError, error.code, error.status]);
                await step.start('other', 'child', `await step.waitForSignal('never')`, { workflowId: 'taken' });
                return Promise.all([
                  call('return run.parentRunId !== run.id'),
                  call('throw new Error()'),
                  call(`await step.sleep('nap', '1h')`, { runTimeout: 1 }),
                  call('', { workflowId: 'taken' }),
                  call('return 5', { idempotencyKey: 'k' }),
                  call('return 5', { idempotencyKey: 'k' }),
                  call('return 6', { idempotencyKey: 'k' }),
                  step.call('missing', 'none').catch((error) => error.code),
                  step.call('faulty', child, 1, { delay: 'soon' }).catch((error) => error.message.includes('delay')),
                ])";
    in_every_mode(body, |world, run| {
        let failed = json!([true, false, "WORKFLOW_FAILED", "failed"]);
        let timed_out = json!([true, false, "TIMED_OUT", "timed_out"]);
        let refused = json!([false, true, "WORKFLOW_ID_IN_USE", null]);
        let reused = json!([false, true, "IDEMPOTENCY_KEY_REUSED", null]);
        assert_eq!(
            world.output(run),
            json!([true, failed, timed_out, refused, 5, 5, reused, "WORKFLOW_NOT_FOUND", true])
        );
    });
}

#[test]
fn updates_are_validated_and_replayed_and_queries_leave_no_trace() {
    let body = "let total = 0, done;
                run.onQuery('total', () => total++);
                run.onQuery('step', () => step.run('x', () => 1));
                run.onUpdate('add', async (amount) => {
                  total += await step.run('add', () => post(amount));
                  if (total > 5) done();
                  return total;
                }, { validate: (amount) => { Math.random(); console.log('unseen'); return amount > 0; } });
                await new Promise((resolve) => (done = resolve));
                return total";
    in_every_mode(body, |world, run| {
        for (name, amount, total) in [("add", 2, 2), ("add", -1, 2), ("other", 1, 2), ("add", 4, 6)] {
            let update =
                Update { id: Digest::random(), name: name.into(), body: Value::Inline(amount.to_string().into()) };
            world.act(Action::Update { target: Target::Run(run), update });
            assert_eq!(world.query(run, "total"), Ok(json!(total)));
        }
        assert!(world.query(run, "step").unwrap_err().contains("may only read"));
        assert!(world.query(run, "none").unwrap_err().ends_with("it has total, step"));
        let events = world.histories[&run].iter().filter_map(|event| match &event.kind {
            HistoryEventKind::Update(event)
                if let UpdateEvent::Finished { outcome: Ok(Some(Value::Inline(json))), .. } = &**event =>
            {
                Some(&json[..])
            }
            HistoryEventKind::Log(_) => Some(&b"a log"[..]),
            _ => None,
        });
        assert_eq!(
            (events.collect::<Vec<_>>(), world.paths(), world.output(run)),
            (vec![&b"2"[..], b"6"], "2 4".into(), json!(6))
        );
    });
}

#[test]
fn a_query_sees_a_signal_that_the_run_has_not_taken_yet() {
    in_every_mode(
        "let last; run.onQuery('last', () => last); for (;;) last = await step.waitForSignal('go')",
        |world, run| {
            world.submit_only(signal(run, "go", 7));
            assert_eq!(world.query(run, "last"), Ok(json!(7)));
        },
    );
}

#[test]
fn state_commits_with_a_steps_result_or_not_at_all() {
    let body = "await step.run('write', async ({ attempt }) => {
                  await state.set(`try ${attempt}`, { attempt });
                  state.increment('count', 5);
                  if (attempt === 1) throw new Error();
                }, { backoff: 1 });
                const own = await step.run('own', async () => {
                  await state.delete('try 2');
                  return [await state.increment('count'), await state.get('count'), await state.get('try 2')];
                });
                const read = await step.run('read', () => Promise.all(['try 1', 'count'].map(state.get)));
                return [own, read, await state.get('count').catch((error) => error.message.includes('inside a step'))]";
    in_every_mode(body, |world, run| assert_eq!(world.output(run), json!([[6, 6, null], [null, 6], true])));
}

#[test]
fn a_step_that_found_the_engine_full_asks_again_after_any_replay() {
    in_every_mode("await step.waitForSignal('go'); return step.call('c', 'child', 'return 7')", |world, run| {
        world.submit_only(signal(run, "go", 1));
        let usual = std::mem::replace(&mut world.limits, Arc::new(Limits { queued_runs: 0, ..Limits::default() }));
        world.settle();
        world.limits = usual;
        std::thread::sleep(world.run(run).wakes_at().unwrap().since(Timestamp::now()));
        world.settle();
        assert_eq!(world.output(run), json!(7));
    });
}

#[test]
fn a_run_is_held_only_while_no_child_is_at_work() {
    let body = "await Promise.all([step.approval('a'), step.call('c', 'child', `await step.waitForSignal('go')`)])";
    in_every_mode(body, |world, run| {
        assert_eq!(world.run(run).status(), Status::Sleeping);
        let child = world.state.runs().find(|child| child.workflow == "child").unwrap().id;
        world.signal(child, "go", 1);
        assert_eq!(world.run(run).status(), Status::Held);
    });
}

#[test]
fn unread_signals_of_a_trigger_with_start_create_the_next_run() {
    let source = "import { workflow } from 'stepwell';
        export const w = workflow({ name: 'w' }, ({ step }) => Promise.all([1, 2, 3].map((n) => step.emit('e', 'item', n))));
        const triggers = [{ event: 'item', signal: 'item', start: true }];
        export const one = workflow({ name: 'one', workflowId: 'one', triggers }, async ({ input, step }) =>
          [input, await step.waitForSignal('item')]);";
    with_project(
        "{}",
        |world| world.deploy_file("main.ts", source),
        |world, _| {
            let mut runs = Vec::from_iter(world.state.runs().filter(|run| run.workflow == "one"));
            runs.sort_by_key(|run| run.started_at);
            let expected = ["[1,1]", "[2,2]", "[3,3]"].map(|json| Some(Value::Inline(json.into())));
            assert_eq!(Vec::from_iter(runs.iter().map(|run| run.output().cloned())), expected);
        },
    );
}
