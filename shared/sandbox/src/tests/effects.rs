//! Tests of which requests are sent again, and which never are.

use serde_json::json;

use super::Reply::*;
use super::*;

const HELPERS: &str = "
    const send = async (method, key) => {
        const answer = await fetch('http://shop.test/', { method, headers: key ? { 'Idempotency-Key': key } : {} });
        if (!answer.ok) throw new Error('status');
    };
    const get = () => send('GET'), post = (key) => send('POST', key), random = () => crypto.randomUUID();";

#[test]
fn a_side_effect_is_never_repeated_without_its_key() {
    const OK: Reply = Status(200);
    const UNKNOWN: &str = "OutcomeUnknown";
    let retries = "retries: 1";
    let safe = "idempotent: true";
    let brief = "timeout: 200";
    /// A row has the case's name, the step's code, its options, the scripted replies, the expected outcome, and the
    /// expected number of requests.
    type Row<'a> = (&'a str, &'a str, &'a str, &'a [Reply], &'a str, usize);
    #[rustfmt::skip]
    let table: &[Row] = &[
        ("crash in a GET", "await get()", "retries: 0", &[Crash], "ok", 2),
        ("crash in a POST", "await post()", "", &[Crash], UNKNOWN, 1),
        ("crash in a POST with retries", "await post()", retries, &[Crash], UNKNOWN, 1),
        ("crash in a DELETE", "await send('delete')", "", &[Crash], UNKNOWN, 1),
        ("crash after a POST", "await post(); await get()", "", &[OK, Crash], UNKNOWN, 2),
        ("crash after a refused POST", "await post().catch(get)", "", &[Status(429), Crash], "ok", 3),
        ("crash in an idempotent step", "await post()", safe, &[Crash], "ok", 2),
        ("crash in a keyed POST", "await post(key)", "", &[Crash, Crash], "ok", 3),
        ("crash with a random key", "await post(random())", "", &[Crash], UNKNOWN, 1),
        ("crash with a missing key", "await post(String(undefined))", "", &[Crash], UNKNOWN, 1),
        ("crash, then a further key", "await post(key); await post(key + 2)", "", &[Crash], "ok", 3),
        ("crash with one of two keyed", "await post(key); await post()", "", &[OK, Crash], UNKNOWN, 2),
        ("the key is dropped", "await post(attempt === 1 && key)", "", &[Crash], UNKNOWN, 1),
        ("refused repeat, then a new key", "await post(attempt < 3 ? key : 'x')", "", &[Crash, Status(500)], UNKNOWN, 2),
        ("lost GET", "await get()", "", &[Lost], "ok", 2),
        ("lost POST", "await post()", retries, &[Lost], UNKNOWN, 1),
        ("lost POST, sent again by the code", "await post().catch(() => post())", "", &[Lost], UNKNOWN, 1),
        ("lost keyed POST", "await post(key)", "", &[Lost], "ok", 2),
        ("lost POST, sent again with its key", "await post(key).catch(() => post(key))", "", &[Lost], "ok", 2),
        ("lost POST, sent again with another", "await post('a').catch(() => post('b'))", "", &[Lost], UNKNOWN, 1),
        ("unreachable", "await post()", "", &[Unreachable], "ok", 2),
        ("refused", "await post()", "", &[Status(429)], "ok", 2),
        ("not implemented", "await post()", "", &[Status(501)], "ok", 2),
        ("refused with a random key", "await post(random())", "", &[Status(429)], "ok", 2),
        ("server error", "await post()", "", &[Status(500)], UNKNOWN, 1),
        ("gateway error with retries", "await post()", retries, &[Status(504)], UNKNOWN, 1),
        ("gateway error with a key", "await post(key)", "", &[Status(502), Status(504)], "ok", 3),
        ("gateway error with a random key", "await post(random())", "", &[Status(504)], UNKNOWN, 1),
        ("gateway error in an idempotent step", "await post()", safe, &[Status(504)], "ok", 2),
        ("gateway error that the code deals with", "await post().catch(get)", "", &[Status(504)], "ok", 2),
        ("gateway error, then another change", "await post().catch(() => send('DELETE'))", "", &[Status(504)], "ok", 2),
        ("gateway error, sent again by a library", "await post().catch(() => post())", "", &[Status(504)], UNKNOWN, 1),
        (
            "gateway error, sent to another host", "await post().catch(() => fetch('http://b.test/?try=2', { method: 'POST' }))",
            "", &[Status(504)], UNKNOWN, 1,
        ),
        ("refused, sent again by a library", "await post().catch(() => post())", "", &[Status(429)], "ok", 2),
        ("the same change twice on purpose", "await post(); await post()", "", &[], "ok", 2),
        ("one of two refused", "await Promise.all([post('a'), post('b')])", "", &[Status(503), OK], "ok", 4),
        ("throw after a POST", "await post(); await get()", "", &[OK, Status(500)], "Error", 2),
        ("throw after a POST with retries", "await post(); await get()", retries, &[OK, Status(500)], "ok", 4),
        ("throw after a keyed POST", "await post(key); await get()", "", &[OK, Status(500)], "ok", 4),
        ("throw during a POST", "await Promise.all([post(), get()])", "", &[Hang, Status(500)], UNKNOWN, 2),
        ("throw before a POST has left", "post(); if (attempt === 1) throw 1", "", &[], "ok", 1),
        ("a POST that is not awaited", "post()", "", &[], "ok", 1),
        ("timeout in a GET", "await get()", brief, &[Hang], "ok", 2),
        ("timeout in a POST", "await post()", brief, &[Hang], UNKNOWN, 1),
        (
            "aborted POST", "await fetch('http://a.test', { method: 'POST', signal: AbortSignal.timeout(200) }).catch(get)",
            "", &[Hang], UNKNOWN, 1,
        ),
    ];
    for &(case, code, options, script, expected, sent) in table {
        let body = format!(
            "{HELPERS} const body = async ({{ idempotencyKey: key, attempt }}) => {{ {code}; return 'ok' }};
             return step.run('s', body, {{ backoff: 1, {options} }}).catch((error) => error.name)"
        );
        let mut bench = Bench::new(&body).answering(script);
        assert_eq!((bench.finish(), bench.requests.len()), (Ok(json!(expected)), sent), "{case}");
    }
}

#[test]
fn a_withheld_retry_says_why() {
    let failure =
        failure(&format!("{HELPERS} await step.run('s', async () => {{ await post(); throw new Error('x') }})"));
    assert!(
        failure.message.starts_with("x (not retried, because POST http://shop.test/")
            && failure.message.contains("`idempotent: true`"),
        "{failure:?}"
    );
}

#[test]
fn an_unknown_outcome_has_its_class_and_code() {
    let body = format!(
        "{HELPERS} await step.run('pay', () => post()).catch((error) => {{ if (error instanceof OutcomeUnknown) throw error }})"
    );
    let failure = Bench::new(&body).answering(&[Crash]).finish().unwrap_err();
    assert_eq!((failure.code, failure.name.as_str()), (Code::OutcomeUnknown, "OutcomeUnknown"));
    assert!(failure.message.contains("\"pay\""), "{failure:?}");
}

#[test]
fn steps_that_share_a_promise_keep_their_own_requests() {
    for wait in [
        "await token()",
        "await token().then((value) => value)",
        "await Promise.all([token(), 1])",
        "await (async () => token())()",
    ] {
        let body = format!(
            "{HELPERS} let cached; const token = () => (cached ??= get());
             const both = [step.run('reads', token), step.run('pays', async () => {{ {wait}; await 0; await post() }})];
             return (await Promise.allSettled(both)).map((result) => result.reason?.name ?? 'ok')"
        );
        let mut bench = Bench::new(&body).answering(&[Status(200), Crash]);
        assert_eq!((bench.finish(), bench.requests.len()), (Ok(json!(["ok", "OutcomeUnknown"])), 2), "{wait}");
    }
}

#[test]
fn a_run_that_ends_during_a_side_effect_records_an_unknown_outcome() {
    let body = format!("{HELPERS} await Promise.race([step.run('pay', () => post()), step.run('read', get)])");
    let mut bench = Bench::new(&body).answering(&[Hang]);
    bench.finish().unwrap();
    assert!(bench.history.iter().any(|event| matches!(
        &event.kind,
        HistoryEventKind::Step { step: id, event: StepEvent::Finished(stepwell_model::StepResult { outcome: Err(error), .. }) } if id.name == "pay" && error.code == Code::OutcomeUnknown
    )));
}
