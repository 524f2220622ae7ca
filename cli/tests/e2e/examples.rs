//! The examples, killed at every boundary between their steps.
//!
//! Each case brings a run to one boundary and has its own ledger. When all runs are there, a single kill hits them all.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use async_nats::jetstream;
use futures_util::{FutureExt, future};
use serde_json::{Value, json};
use stepwell_testbed::{Api, Dev, Ledger, until};
use tokio::sync::watch;

use crate::control::{act, body, id_of, start};
use crate::{dev, pluck};

const EXAMPLES: [(&str, &str); 4] = [
    ("service.ts", include_str!("../../../examples/service.ts")),
    ("payout.ts", include_str!("../../../examples/payout.ts")),
    ("order.ts", include_str!("../../../examples/order.ts")),
    ("subscription.ts", include_str!("../../../examples/subscription.ts")),
];

#[tokio::test]
async fn every_example_survives_a_killed_executor_at_every_boundary() {
    let dev = dev(&["--no-executor"]).await;
    let (mut doomed, mut heir) = (dev.executor(&[]).await, None);
    KillBarrier::run_cases(KillBarrier::new(&dev).await, async {
        doomed.kill();
        heir = Some(dev.executor(&[]).await);
        dev.api.clone()
    })
    .await;
}

#[tokio::test]
async fn every_example_survives_a_killed_engine_at_every_boundary() {
    let mut dev = dev(&[]).await;
    KillBarrier::run_cases(KillBarrier::new(&dev).await, async {
        dev.kill_nats();
        dev.process.kill();
        dev.restart().await;
        dev.api.clone()
    })
    .await;
}

/// Where a run is at the time of the kill.
#[derive(Clone, Copy, Debug, PartialEq)]
enum At {
    /// The ledger has received the first request to this path, and has not responded.
    Request(&'static str),
    Wait,
}

/// Holds every case at its boundary until all have arrived and the process has been killed.
struct KillBarrier {
    /// The API client, which is valid until the kill.
    api: Api,
    nats: jetstream::Context,
    /// The number of names handed out so far.
    names: Cell<usize>,
    /// The number of cases that have reached their boundary.
    arrived: Cell<usize>,
    /// The API client to use after the kill, or `None` until then.
    after: watch::Sender<Option<Api>>,
}

impl KillBarrier {
    async fn new(dev: &Dev) -> Self {
        dev.api.deploy(&EXAMPLES).await;
        Self {
            api: dev.api.clone(),
            nats: dev.publisher().await,
            names: Cell::new(0),
            arrived: Cell::new(0),
            after: Default::default(),
        }
    }

    /// Runs all the cases, and awaits `kill` once each is at its boundary. `kill` returns the client to use afterwards.
    async fn run_cases(self, kill: impl Future<Output = Api>) {
        use At::{Request, Wait};
        let mut cases = Vec::new();
        cases.extend([Request("/balances"), Request("/transfers")].map(|at| payout(&self, at).boxed_local()));
        cases.push(payout_after_a_failure(&self).boxed_local());
        cases.extend([Request("/merchants"), Request("/transfers"), Wait].map(|at| payouts(&self, at).boxed_local()));
        for at in [Request("/reservations"), Request("/charges"), Wait, Request("/shipments")] {
            cases.push(order(&self, at, "completed").boxed_local());
        }
        for at in [Wait, Request("/shipments"), Request("/refunds"), Request("/releases")] {
            cases.push(order(&self, at, "failed").boxed_local());
        }
        for at in [Wait, Request("/refunds"), Request("/releases")] {
            cases.push(order(&self, at, "cancelled").boxed_local());
        }
        for at in [Request("/charges/c1"), Wait, Request("/refunds"), Request("/messages")] {
            cases.push(refund(&self, at, "approved").boxed_local());
        }
        cases.push(refund(&self, Wait, "rejected").boxed_local());
        cases
            .extend([Request("/invoices"), Wait, Request("/closures")].map(|at| subscription(&self, at).boxed_local()));
        cases.extend(["hang,200", "200,hang,200", "200"].map(|invoices| renewal(&self, invoices).boxed_local()));

        let count = cases.len();
        let kill_when_ready = async {
            until("every case is at its boundary", async || (self.arrived.get() == count).then_some(())).await;
            self.after.send_replace(Some(kill.await));
        };
        tokio::join!(future::join_all(cases), kill_when_ready);
    }

    /// Returns a name for a merchant, order or customer that no other case uses.
    fn name(&self) -> String {
        format!("n{}", self.names.replace(self.names.get() + 1))
    }

    /// Reports that this case is at its boundary, waits for the kill, and returns the client to use afterwards.
    async fn wait_for_kill(&self) -> Api {
        self.arrived.set(self.arrived.get() + 1);
        self.after.subscribe().wait_for(Option::is_some).await.unwrap().clone().unwrap()
    }

    async fn wait_for_kill_at(&self, at: At, ledger: &Ledger) -> Api {
        if let At::Request(path) = at {
            ledger.has_received(path, 1).await;
        }
        self.wait_for_kill().await
    }
}

const CREATED: &str = r#"{"id":"made"}"#;

/// Starts a ledger that responds to each path with a status and a body. The request that the kill is to interrupt gets
/// no response.
async fn service(at: At, answers: &[(&'static str, u16, &str)]) -> Ledger {
    let ledger = Ledger::start().await;
    for &(path, status, body) in answers {
        ledger.script(path, &format!("{}{status}", if at == At::Request(path) { "hang," } else { "" }), body);
    }
    ledger
}

/// Returns the bodies of the requests that would have taken effect in a service that honours idempotency keys.
#[track_caller]
fn side_effects(ledger: &Ledger, path: &str) -> Vec<Value> {
    let (mut by_key, mut changes) = (HashMap::new(), Vec::new());
    for request in ledger.received(path) {
        match by_key.insert(request.header("idempotency-key").expect("it has a key").to_owned(), body(&request)) {
            Some(earlier) => assert_eq!(earlier, body(&request), "a repeat to {path} differs"),
            None => changes.push(body(&request)),
        }
    }
    changes
}

/// Asserts that the ledger has received one request to each path and to no other, and a second request where the kill
/// interrupted the first.
#[track_caller]
fn assert_only_interrupted_request_repeated(ledger: &Ledger, at: At, paths: &[&'static str]) {
    let expected = paths.iter().map(|&path| (path.to_owned(), if at == At::Request(path) { 2 } else { 1 }));
    assert_eq!(ledger.counts(), expected.collect(), "{at:?}");
}

#[track_caller]
fn assert_ended(run: &Value, at: At, status: &str, output: Value) {
    let expected = json!([status, output, u8::from(at != At::Wait)]);
    assert_eq!(json!([run["status"], run["output"], run["restarts"]]), expected, "{at:?}: {run}");
}

const BANK: [(&str, u16, &str); 2] = [("/balances", 200, r#"{"amount":70}"#), ("/transfers", 200, CREATED)];

async fn payout(barrier: &KillBarrier, at: At) {
    let (ledger, merchant) = (service(at, &BANK).await, barrier.name());
    let input = json!({ "api": ledger.url, "merchant": merchant, "day": "2030-01-31" });
    let again = async |api: &Api| api.post_json("/v1/workflows/payout/runs", json!({ "input": input })).await.1;
    let id = barrier.api.start("payout", input.clone()).await;
    assert_eq!(again(&barrier.api).await["error"]["code"], "WORKFLOW_ID_IN_USE");

    let api = barrier.wait_for_kill_at(at, &ledger).await;
    assert_ended(&api.ended(&id).await, at, "completed", json!("made"));
    assert_eq!(again(&api).await["error"]["code"], "WORKFLOW_ID_REUSED");
    assert_only_interrupted_request_repeated(&ledger, at, &["/balances", "/transfers"]);
    assert_eq!(
        side_effects(&ledger, "/transfers"),
        [json!({ "merchant": merchant, "day": "2030-01-31", "amount": 70 })]
    );
}

async fn payout_after_a_failure(barrier: &KillBarrier) {
    let ledger = service(At::Wait, &BANK).await;
    ledger.script("/transfers", "hang,409,200", CREATED);
    let input = json!({ "api": ledger.url, "merchant": barrier.name(), "day": "2030-01-31" });
    let id = barrier.api.start("payout", input.clone()).await;

    let api = barrier.wait_for_kill_at(At::Request("/transfers"), &ledger).await;
    assert_eq!(api.ended(&id).await["status"], "failed");
    assert_eq!(api.run("payout", input).await["output"], "made");
    assert_eq!((ledger.received("/transfers").len(), side_effects(&ledger, "/transfers").len()), (3, 1));
}

/// For `At::Wait`, the case relies on the cron chain being between two ticks nearly all the time.
async fn payouts(barrier: &KillBarrier, at: At) {
    let merchants = [(); 3].map(|()| barrier.name());
    let ledger = service(at, &[BANK[0], BANK[1], ("/merchants", 200, &json!(merchants).to_string())]).await;
    let first = start(&barrier.api, "payouts", json!({ "input": { "api": ledger.url }, "cron": "* * * * * *" })).await;
    match at {
        At::Wait => drop(barrier.api.ended(&first).await),
        At::Request("/transfers") => drop(barrier.api.reaches(&first, "sleeping").await),
        At::Request(_) => {}
    }

    let api = barrier.wait_for_kill_at(at, &ledger).await;
    let all = |result: &str| merchants.iter().map(|merchant| (merchant.clone(), json!(result))).collect::<Value>();
    let run = api.ended(&first).await;
    assert_eq!(run["output"], all("paid"), "{at:?}: {run}");
    let open = async || api.runs("workflow=payouts").await.into_iter().find(|run| run["firstRunId"] == first);
    let latest = until("the chain has a latest run", open).await;
    let later = api.ended(api.ended(&id_of(&latest)).await["nextRunId"].as_str().unwrap()).await;

    // A later tick pays nobody again, unless midnight has passed.
    let day_of = async |run: &Value| api.list(&id_of(run), "steps").await[0]["output"].clone();
    let day = day_of(&run).await;
    assert!(later["output"] == all("paid before") || day_of(&later).await != day, "{at:?}: {later}");
    let mut paid = side_effects(&ledger, "/transfers");
    paid.retain(|transfer| transfer["day"] == day);
    assert_eq!(paid.len(), merchants.len(), "{at:?}: {paid:?}");
    for merchant in merchants {
        assert!(paid.contains(&json!({ "merchant": merchant, "day": day, "amount": 70 })), "{at:?}: {paid:?}");
    }
}

async fn order(barrier: &KillBarrier, at: At, status: &str) {
    let mut answers =
        ["/shipments", "/reservations", "/charges", "/refunds", "/releases"].map(|path| (path, 200, CREATED));
    answers[0].1 = if status == "failed" { 422 } else { 200 };
    let (ledger, order) = (service(at, &answers).await, barrier.name());
    let placed = json!({ "api": ledger.url, "order": order, "items": ["tea"], "amount": 9 });
    for _ in 0..2 {
        let publish = barrier.nats.publish("stepwell.trigger.default.order.placed", placed.to_string().into());
        publish.await.unwrap().await.unwrap();
    }
    let query = format!("workflowId=order-{order}");
    let id = id_of(&until("the order has a run", async || barrier.api.runs(&query).await.pop()).await);
    let end_the_wait = async |api: &Api| {
        assert_eq!(api.reaches(&id, "sleeping").await["waitingOn"], "event");
        if status == "cancelled" {
            act(api, &id, "cancel").await;
        } else {
            assert_eq!(api.post_json("/v1/events/order.packed", json!({ "order": order })).await.0, 202);
        }
    };

    let waits_later = matches!(at, At::Request("/reservations" | "/charges") | At::Wait);
    if !waits_later {
        end_the_wait(&barrier.api).await;
    } else if at == At::Wait {
        barrier.api.reaches(&id, "sleeping").await;
    }
    let api = barrier.wait_for_kill_at(at, &ledger).await;
    if waits_later {
        end_the_wait(&api).await;
    }

    let (output, paths): (_, &[_]) = match status {
        "completed" => (json!({ "shipment": "made" }), &["/reservations", "/charges", "/shipments"]),
        "failed" => (Value::Null, &["/reservations", "/charges", "/shipments", "/refunds", "/releases"]),
        _ => (Value::Null, &["/reservations", "/charges", "/refunds", "/releases"]),
    };
    assert_ended(&api.ended(&id).await, at, status, output);
    assert_only_interrupted_request_repeated(&ledger, at, paths);
    let mut keys = HashSet::new();
    for path in paths {
        assert_eq!(pluck(&side_effects(&ledger, path), &["order"]), json!([[order]]), "{at:?}: {path}");
        assert!(keys.insert(ledger.received(path)[0].header("idempotency-key").unwrap().to_owned()), "{at:?}: {path}");
    }
    let mut undos = api.list(&id, "steps").await;
    undos.retain(|step| step["kind"] == "undo");
    let expected = if status == "completed" { json!([]) } else { json!([["charge"], ["reserve"]]) };
    assert_eq!(pluck(&undos, &["name"]), expected, "{at:?}");
    assert_eq!(api.runs(&query).await.len(), 1, "{at:?}");
}

async fn refund(barrier: &KillBarrier, at: At, decision: &str) {
    let charge = r#"{"amount":50001,"email":"ada@example.com"}"#;
    let ledger = service(at, &[("/charges/c1", 200, charge), ("/refunds", 200, CREATED), ("/messages", 200, "")]).await;
    let id = barrier.api.start("refund", json!({ "api": ledger.url, "chargeId": "c1" })).await;
    let decide = async |api: &Api| {
        api.reaches(&id, "held").await;
        assert!(ledger.received("/refunds").is_empty(), "{at:?}");
        let open = api.get(&format!("/v1/approvals?runId={id}")).await["approvals"].take();
        assert_eq!(pluck(open.as_array().unwrap(), &["message"]), json!([["Refund 50001 cents of charge c1?"]]));
        let path = format!("/v1/approvals/{}", id_of(&open[0]));
        assert_eq!(api.post_json(&path, json!({ "decision": decision })).await.0, 200);
    };

    let waits_later = matches!(at, At::Request("/charges/c1") | At::Wait);
    if !waits_later {
        decide(&barrier.api).await;
    } else if at == At::Wait {
        barrier.api.reaches(&id, "held").await;
    }
    let api = barrier.wait_for_kill_at(at, &ledger).await;
    if waits_later {
        decide(&api).await;
    }

    let run = api.ended(&id).await;
    if decision == "rejected" {
        assert_ended(&run, at, "completed", json!({ "refund": null, "decision": "rejected" }));
        return assert_only_interrupted_request_repeated(&ledger, at, &["/charges/c1"]);
    }
    // A message has no idempotency key, so it is not repeated even if the kill interrupted it.
    let (notified, repeated) = if at == At::Request("/messages") { ("perhaps", At::Wait) } else { ("yes", at) };
    assert_ended(&run, at, "completed", json!({ "refund": "made", "notified": notified }));
    assert_only_interrupted_request_repeated(&ledger, repeated, &["/charges/c1", "/refunds", "/messages"]);
    assert_eq!(side_effects(&ledger, "/refunds"), [json!({ "charge": "c1", "amount": 50001 })]);
}

const BILLING: [(&str, u16, &str); 2] = [("/invoices", 200, CREATED), ("/closures", 200, CREATED)];

async fn subscription(barrier: &KillBarrier, at: At) {
    let (ledger, customer) = (service(at, &BILLING).await, barrier.name());
    let id = barrier.api.start("subscription", json!({ "api": ledger.url, "customer": customer, "seats": 2 })).await;
    let path = format!("/v1/workflow-ids/subscription-{customer}");
    let cancel = async |api: &Api| {
        api.reaches(&id, "sleeping").await;
        assert_eq!(api.post_json(&format!("{path}/signals/cancel"), Value::Null).await.0, 202);
    };
    ledger.has_received("/invoices", 1).await;
    assert_eq!(barrier.api.post_json(&format!("{path}/updates/seats"), json!(5)).await, (200, json!(5)));
    let (_, refusal) = barrier.api.post_json(&format!("{path}/updates/seats"), json!(0)).await;
    assert_eq!(refusal["error"]["code"], "UPDATE_REJECTED");

    match at {
        At::Request("/closures") => cancel(&barrier.api).await,
        At::Request(_) => {}
        At::Wait => drop(barrier.api.reaches(&id, "sleeping").await),
    }
    let api = barrier.wait_for_kill_at(at, &ledger).await;
    if at != At::Request("/closures") {
        cancel(&api).await;
    }

    assert_ended(&api.ended(&id).await, at, "completed", json!({ "invoices": 1 }));
    assert_eq!(api.get(&format!("{path}/queries/status")).await, json!({ "seats": 5, "invoices": 1 }));
    assert_only_interrupted_request_repeated(&ledger, at, &["/invoices", "/closures"]);
    assert_eq!(side_effects(&ledger, "/invoices"), [json!({ "customer": customer, "seats": 2, "number": 1 })]);
    assert_eq!(side_effects(&ledger, "/closures"), [json!({ "customer": customer })]);
}

/// Invoice 12 is the last invoice of the first run. The kill interrupts that invoice, the next run's first, or neither.
async fn renewal(barrier: &KillBarrier, invoices: &str) {
    let (ledger, customer) = (service(At::Wait, &BILLING).await, barrier.name());
    ledger.script("/invoices", invoices, CREATED);
    let input = json!({ "api": ledger.url, "customer": customer, "seats": 2, "period": "500ms", "invoices": 11 });
    let first = barrier.api.start("subscription", input).await;
    let path = format!("/v1/workflow-ids/subscription-{customer}");
    assert_eq!(barrier.api.post_json(&format!("{path}/updates/seats"), json!(5)).await, (200, json!(5)));
    ledger.has_received("/invoices", if invoices.starts_with("200,") { 2 } else { 1 }).await;

    let api = barrier.wait_for_kill().await;
    let so_far = side_effects(&ledger, "/invoices").len();
    until("another invoice is sent", async || (side_effects(&ledger, "/invoices").len() > so_far).then_some(())).await;
    assert_eq!(api.post_json(&format!("{path}/signals/cancel"), Value::Null).await.0, 202);
    let last = async || Some(api.get(&format!("{path}?wait=5s")).await).filter(|run| run["status"] == "completed");
    let last = until("the subscription ends", last).await;

    assert_eq!(api.ended(&first).await["status"], "continued_as_new");
    let (sent, count) = (side_effects(&ledger, "/invoices"), last["output"]["invoices"].as_u64().unwrap());
    assert_eq!(pluck(&sent, &["number"]), (12..=count).map(|number| json!([number])).collect::<Value>(), "{invoices}");
    assert_eq!((&last["firstRunId"], &sent[sent.len() - 1]["seats"]), (&json!(first), &json!(5)), "{invoices}");
    assert_eq!(side_effects(&ledger, "/closures").len(), 1, "{invoices}");
}
