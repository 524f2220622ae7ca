//! Tests that a resumed run takes the path that it took before.

use serde_json::json;

use super::*;

#[test]
fn a_crash_at_any_point_changes_nothing_that_was_recorded() {
    // The workflow logs every value that it sees, and returns all that it logged.
    let mut bench = Bench::new(
        "const seen = [], see = (value) => { seen.push(JSON.stringify(value)); console.log(seen.at(-1)) };
         const slow = (name, millis) => step.run(name, () => new Promise((done) => setTimeout(done, millis, Math.random())));
         see([Date.now(), +new Date(), performance.now(), Math.random(), crypto.randomUUID(), step.idempotencyKey('k')]);
         see(await Promise.race([slow('a', 6).then(() => 'a'), slow('b', 1).then(() => 'b'), step.sleep('c', 3)]) ?? 'c');
         await Promise.all([3, 1, 2].map(async (millis) => see([millis, await slow('same', millis), await slow('same', 1)])));
         try { await step.run('fails', () => { throw new NonRetryableError(`${Math.random()}`) }) }
         catch (error) { see([error.message, error instanceof NonRetryableError]) }
         finally { see([typeof await step.run('date', () => new Date()), Date.now(), Math.random()]) }
         return seen;",
    );
    let first = bench.finish().unwrap();
    assert_eq!(first, json!(bench.messages()));
    assert!(first[6].as_str().unwrap().starts_with("[\"string\","));
    let whole = bench.history.clone();
    for length in 2..whole.len() {
        bench.history = whole[..length].to_vec();
        let output = bench.finish().unwrap();
        assert_eq!(output, json!(bench.messages()), "after {length} events");
    }
}

#[test]
fn finished_steps_do_not_run_again_and_keys_hold() {
    let mut bench = Bench::new(
        "const keys = [];
         for (let page = 0; page < 3; page++) {
             await step.run('page', ({ attempt, idempotencyKey }) => {
                 console.log(idempotencyKey);
                 if (attempt === 1) throw new Error('again');
             }, { backoff: 2 });
             keys.push(step.idempotencyKey('k'));
         }
         return [...keys, step.idempotencyKey('other')];",
    );
    let named = bench.finish().unwrap();
    assert!(named[0] == named[2] && named[0] != named[3]);
    let mut keys: Vec<String> = bench.messages().into_iter().map(String::from).collect();
    assert_eq!(keys.len(), 6);
    keys.dedup();
    assert_eq!(keys.len(), 3);

    bench.accept();
    assert_ne!(bench.finish().unwrap()[0], named[0]);
    assert_ne!(bench.messages()[0], keys[0]);
}

#[test]
fn a_retry_keeps_its_count_and_time_through_a_resume() {
    let mut bench = Bench::new("await step.run('s', () => { throw new Error('no') })");
    let before = Timestamp::now();
    let HistoryEventKind::Suspended(wait) = bench.claim() else { panic!() };
    assert_eq!(wait.on, WaitingOn::Retry);
    assert!(wait.until.unwrap().since(before).as_secs() >= 10);
    assert_eq!(bench.claim(), HistoryEventKind::Suspended(wait));
    assert_eq!(bench.history.iter().filter(|event| matches!(event.kind, HistoryEventKind::Step { .. })).count(), 1);
}

#[test]
fn a_step_of_another_kind_than_recorded_fails_the_run() {
    let mut first = Bench::new("await step.run('x', () => 1); await step.sleep('pause', '1h')");
    first.claim();
    let mut second = Bench { history: first.history, ..Bench::new("await step.sleep('x', 1).catch(() => {})") };
    let failure = second.finish().unwrap_err();
    assert_eq!(failure.code, Code::Nondeterminism);
    assert!(failure.message.contains("\"x\" was a step.run before"), "{failure:?}");
}

#[test]
fn top_level_code_that_draws_a_number_does_so_in_each_run() {
    let text =
        module("const drawn = Math.random(); console.log(drawn);", "await step.sleep('s', 5); return `${drawn}`");
    let mut bench = Bench::of_files(&[("main.ts", &text)]);
    let first = bench.finish().unwrap();
    assert_eq!(json!(bench.messages()), json!([first]));
    bench.accept();
    assert_ne!(bench.finish().unwrap(), first);
}
