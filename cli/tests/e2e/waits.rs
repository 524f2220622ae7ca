//! Signals, events, approvals, queries and updates, and the ways to follow a run.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use stepwell_bus::{Bus, Service};
use stepwell_testbed::{Api, Dev, Ledger, until};

use crate::checks::{dev_with, fields, millis_between, publish, refusal, restart_from_the_store, side_by_side, text};
use crate::pluck;

const WORKFLOWS: &str = include_str!("waits.ts");
const TIMEOUT: Duration = Duration::from_secs(60);

#[tokio::test]
async fn signals_and_events_reach_their_waits_once() {
    let dev = dev_with(WORKFLOWS).await;
    side_by_side!(&dev =>
        an_event_sent_at_once_after_the_start_is_not_missed,
        a_wait_looks_back_no_further_than_its_run_and_gets_an_event_once,
        an_expired_wait_consumes_nothing,
        an_event_ends_only_the_waits_that_it_matches,
        signals_follow_a_chain_that_keeps_continuing_as_new,
        a_signal_is_buffered_whatever_an_open_run_is_doing,
        large_bodies_and_numbers_arrive,
        a_start_with_a_signal_finds_or_makes_the_run,
        nats_messages_end_waits_and_arrive_as_signals,
    );
}

async fn an_event_sent_at_once_after_the_start_is_not_missed(Dev { api, .. }: &Dev) {
    join_all((0..20).map(async |order| {
        let id = api.start("waits", json!([{ "name": "paid", "match": { "order": order } }])).await;
        api.emit("paid", json!({ "order": order })).await;
        assert_eq!(api.output(&id).await, json!([{ "order": order }]));
    }))
    .await;
}

async fn a_wait_looks_back_no_further_than_its_run_and_gets_an_event_once(Dev { api, .. }: &Dev) {
    let (gate, wait) = (json!({ "name": "go", "signal": true }), json!({ "name": "seen", "timeout": "300ms" }));
    let earlier = api.start("waits", json!([gate, wait, wait, wait])).await;
    api.emit("seen", json!(1)).await;
    let later = api.start("waits", json!([gate, wait, wait, wait])).await;
    assert_eq!(api.emit("seen", json!(2)).await["woken"], 0);
    for (id, expected) in [(earlier, json!([null, 1, 2, null])), (later, json!([null, 2, null, null]))] {
        api.signal(&id, "go", Value::Null).await;
        assert_eq!(api.output(&id).await, expected);
    }
}

async fn an_expired_wait_consumes_nothing(Dev { api, .. }: &Dev) {
    let waits = json!([{ "name": "brief", "event": "late", "timeout": "50ms" }, { "name": "late" }]);
    let id = api.start("waits", waits).await;
    assert_eq!(api.waits_in(&id, "late").await["waitingOn"], "event");
    assert_eq!(api.emit("late", json!("event")).await, json!({ "runIds": [], "woken": 1 }));
    assert_eq!(api.output(&id).await, json!([null, "event"]));

    let waits = json!([{ "name": "late", "signal": true, "timeout": "50ms" }, { "name": "late", "signal": true }]);
    let id = api.start("waits", waits).await;
    until("the second wait is open", async || (api.list(&id, "steps").await.len() == 2).then_some(())).await;
    api.signal(&id, "late", json!("signal")).await;
    assert_eq!(api.output(&id).await, json!([null, "signal"]));
}

async fn an_event_ends_only_the_waits_that_it_matches(Dev { api, .. }: &Dev) {
    let pattern = json!({ "order.id": 7, "lines.1": "b", "gift": null });
    let id = api.start("waits", json!([{ "name": "shipped", "match": pattern }])).await;
    api.waits_in(&id, "shipped").await;
    let event = |id: Value, lines: [&str; 2]| json!({ "order": { "id": id }, "lines": lines, "gift": null });
    for other in [event(json!("7"), ["a", "b"]), event(json!(7), ["b", "a"]), json!(7)] {
        assert_eq!(api.emit("shipped", other.clone()).await["woken"], 0, "{other}");
    }
    assert_eq!(api.emit("shipped", event(json!(7), ["a", "b"])).await["woken"], 1);
    assert_eq!(api.output(&id).await, json!([event(json!(7), ["a", "b"])]));
}

async fn signals_follow_a_chain_that_keeps_continuing_as_new(Dev { api, .. }: &Dev) {
    api.start_with("relay", json!({ "workflowId": "relay", "input": [] })).await;
    let send = async |item: Value| {
        let (status, answer) = api.post_json("/v1/workflow-ids/relay/signals/item", item).await;
        assert_eq!(status, 202, "{answer}");
    };
    let items_of = |sender: usize| (0..20).map(move |number| json!([sender, number]));
    join_all((0..4).map(|sender| stream::iter(items_of(sender)).for_each(&send))).await;
    send(json!("end")).await;
    let last = api.get("/v1/workflow-ids/relay?wait=30s").await;
    let mut items = api.output(text(&last["id"])).await.as_array().unwrap().clone();
    // The sort is stable, so each sender's items stay in the order of their arrival.
    items.sort_by_key(|item| item[0].as_u64());
    assert_eq!(items, (0..4).flat_map(items_of).collect::<Vec<_>>());
    assert_eq!(api.runs("workflowId=relay&status=continued_as_new").await.len(), 80 / 3);
}

async fn a_signal_is_buffered_whatever_an_open_run_is_doing(Dev { api, .. }: &Dev) {
    let ledger = Ledger::start().await;
    let sleeping = api.start("gather", Value::Null).await;
    let running = api.start("busy", json!(format!("{}/work?do=gate", ledger.url))).await;
    api.post_json("/v1/workflows/unhurried/pause", json!({})).await;
    let queued = api.start("unhurried", Value::Null).await;
    assert_eq!(api.waits_in(&sleeping, "item").await["waitingOn"], "signal");
    ledger.has_received("/work", 1).await;

    let runs = [(&sleeping, "sleeping"), (&running, "running"), (&queued, "queued")];
    for (id, status) in runs {
        let (_, run) = api.post_json(&format!("/v1/runs/{id}/signals/other"), json!("for no wait")).await;
        assert!(run["status"] == status || status == "sleeping", "{run}");
        for item in [json!(1), Value::Null, json!({ "é": [3] }), json!("end")] {
            api.signal(id, "item", item).await;
        }
    }
    ledger.open_gate();
    api.post_json("/v1/workflows/unhurried/resume", json!({})).await;
    for (id, status) in runs {
        assert_eq!(api.output(id).await, json!([1, null, { "é": [3] }]), "{status}");
        let before = api.list(id, "timeline").await;
        assert_eq!(
            refusal(&api.post_json(&format!("/v1/runs/{id}/signals/item"), json!(4)).await),
            (409, "RUN_CLOSED")
        );
        assert_eq!(api.list(id, "timeline").await, before);
    }
}

async fn large_bodies_and_numbers_arrive(Dev { api, .. }: &Dev) {
    let waits =
        json!([{ "name": "large", "signal": true }, { "name": "large", "match": { "id": "9007199254740993" } }]);
    let id = api.start("waits", waits).await;
    let body = |number: u64| json!({ "a": "é".repeat(600_000), "id": "9007199254740993", "number": number });
    api.signal(&id, "large", body((1 << 53) - 1)).await;
    api.emit("large", body((1 << 53) + 1)).await;
    // JavaScript reads a number as a double.
    assert!(api.output(&id).await == json!([body((1 << 53) - 1), body(1 << 53)]));

    let exact = r#"{"id": 123456789012345678901234567890, "price": 1.10}"#;
    let (_, answer) = Api::send(api.post("/v1/events/echo").body(exact)).await;
    assert_eq!(api.text(&format!("/v1/runs/{}/payload", text(&answer["runIds"][0]))).await, exact);

    let id = api.start("gather", Value::Null).await;
    let huge = api.post(&format!("/v1/runs/{id}/signals/item")).body(format!("\"{}\"", "x".repeat(17 << 20)));
    assert_eq!(refusal(&Api::send(huge).await), (413, "PAYLOAD_TOO_LARGE"));
    api.signal(&id, "item", json!("end")).await;
    assert_eq!(api.output(&id).await, json!([]));
}

async fn a_start_with_a_signal_finds_or_makes_the_run(Dev { api, .. }: &Dev) {
    let start = async |body: Value| {
        let options = json!({ "workflowId": "found", "signal": { "name": "item", "body": body } });
        api.post_json("/v1/workflows/gather/runs", options).await.1
    };
    let answers = join_all((0..20).map(|number| start(json!(number)))).await;
    let id = text(&answers[0]["id"]);
    assert!(answers.iter().all(|run| run["id"] == id), "{answers:?}");
    assert_eq!(answers.iter().filter(|run| run["created"] == true).count(), 1);
    start(json!("end")).await;
    let mut items: Vec<u64> = serde_json::from_value(api.output(id).await).unwrap();
    items.sort_unstable();
    assert_eq!(items, (0..20).collect::<Vec<_>>());

    let (large, next) = (json!("x".repeat(50_000)), start(json!("x".repeat(50_000))).await);
    start(json!("end")).await;
    assert!(next["created"] == true && api.output(text(&next["id"])).await == json!([large]));
}

async fn nats_messages_end_waits_and_arrive_as_signals(dev: &Dev) {
    let id = dev.api.start("waits", json!([{ "name": "from.nats" }])).await;
    assert_ne!(publish(dev, "from.nats", json!("hello")).await, "dead_letter");
    assert_eq!(dev.api.output(&id).await, json!(["hello"]));

    publish(dev, "cart.closed", json!({ "user": "ada" })).await;
    assert_eq!(dev.api.runs("workflow=cart").await.len(), 0, "only a trigger with `start` starts one");
    let nats = dev.publisher().await;
    let send = async |event: &str, body: Value| {
        nats.publish(format!("stepwell.trigger.default.{event}"), body.to_string().into()).await.unwrap()
    };
    let items: Vec<_> = (1..=20).map(|item| if item == 5 { json!("x".repeat(50_000)) } else { json!(item) }).collect();
    for item in &items {
        for user in ["ada", "bob"] {
            send("item.added", json!({ "user": user, "item": item })).await;
        }
    }
    for user in ["ada", "bob"] {
        send("cart.closed", json!({ "user": user })).await.await.unwrap();
    }
    let both = async || Some(dev.api.runs("workflow=cart").await).filter(|runs| runs.len() >= 2);
    for run in until("both carts have started", both).await {
        assert!(dev.api.output(text(&run["id"])).await == json!({ "first": 1, "items": items }));
    }
    assert_eq!(dev.api.runs("workflow=cart").await.len(), 2);
}

#[tokio::test]
async fn one_event_wakes_thousands_of_waits_and_survives_a_kill() {
    let mut dev = dev_with(WORKFLOWS).await;
    let crowd = async |event: &str, runs: usize, waits: usize, step: &str, bytes: usize| {
        let input = json!({ "event": event, "waits": waits, "step": step, "bytes": bytes });
        let ids = join_all((0..runs).map(|_| dev.api.start("crowd", input.clone()))).await;
        for id in &ids {
            dev.api.waits_in(id, step).await;
        }
        ids
    };
    // A commit contains the name of each step that it wakes, so long names make the commit large.
    let (wide, deep) =
        (crowd("wide", 300, 1, "wait", 20_000).await, crowd("deep", 2, 2000, &"w".repeat(250), 20).await);
    assert_eq!(dev.api.emit("wide", json!({ "text": "x".repeat(20_000) })).await["woken"], 300);
    for id in &wide {
        assert_eq!(dev.api.output(id).await, 1);
    }

    // The workflow is paused so that the next process has only that commit to recover from.
    dev.api.post_json("/v1/workflows/crowd/pause", json!({})).await;
    let (_, server) = Bus::connect_with_server(&*dev.nats_url("scheduler"), Service::Scheduler).await.unwrap();
    let journal_bytes = async || server.jetstream.get_stream("JOURNAL_0").await.unwrap().cached_info().state.bytes;
    let emit =
        async |api: &Api| api.post_json_with_key("/v1/events/deep", "k", json!({ "text": "x".repeat(20) })).await;
    let (before, answer) = (journal_bytes().await, emit(&dev.api).await);
    assert_eq!(answer, (202, json!({ "runIds": [], "woken": 4000 })));
    assert!(journal_bytes().await > before + (1 << 20), "the commit is larger than one record of the journal");
    dev.process.kill();
    dev.restart().await;

    assert_eq!(emit(&dev.api).await, answer);
    assert_eq!(dev.api.emit("deep", json!({ "text": "another" })).await["woken"], 0);
    dev.api.post_json("/v1/workflows/crowd/resume", json!({})).await;
    for id in &deep {
        assert_eq!(dev.api.output(id).await, 2000);
    }
    assert_eq!(dev.api.output(&wide[0]).await, 1);
    assert_eq!(dev.api.runs("status=completed").await.len(), 302);
}

async fn open_approvals(api: &Api, id: &str, count: usize) -> Vec<Value> {
    let open = async || {
        let page = api.get(&format!("/v1/approvals?runId={id}")).await;
        page["approvals"].as_array().filter(|open| open.len() == count).cloned()
    };
    until(&format!("run {id} has {count} open approvals"), open).await
}

fn path_of(approval: &Value) -> String {
    format!("/v1/approvals/{}", text(&approval["id"]))
}

#[tokio::test]
async fn an_approval_is_decided_once_also_after_a_restart() {
    let mut dev = dev_with(WORKFLOWS).await;
    let data = json!({ "amount": 5, "scan": "x".repeat(50_000) });
    let input = json!([{ "name": "refund", "message": "Refund 5?", "data": data, "timeout": "1h" }]);
    let single = dev.api.start_with("approvals", json!({ "input": input, "workflowId": "refund" })).await;
    assert_eq!(fields(&dev.api.waits_in(&single, "refund").await, &["status", "waitingOn"]), json!(["held", "person"]));
    let refund = open_approvals(&dev.api, &single, 1).await.remove(0);
    let expected = json!([single, "approvals", "refund", "refund", "open", "Refund 5?"]);
    assert_eq!(fields(&refund, &["runId", "workflow", "workflowId", "name", "status", "message"]), expected);
    assert!(refund["data"] == data && millis_between(&refund["requestedAt"], &refund["expiresAt"]) > 3_500_000);
    assert_eq!(dev.api.list(&single, "steps").await[0]["approvalId"], refund["id"]);

    let signers: Value = (0..4).map(|number| json!({ "name": "sign", "data": number })).collect();
    let parallel = dev.api.start("approvals", signers).await;
    let signs = open_approvals(&dev.api, &parallel, 4).await;
    let (mut listed, mut cursor) = (Vec::new(), json!(""));
    while let Some(from) = cursor.as_str() {
        let mut page = dev.api.get(&format!("/v1/approvals?limit=2&cursor={from}")).await;
        listed.push(pluck(page["approvals"].as_array().unwrap(), &["id"]));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(listed, [pluck(&signs[..2], &["id"]), pluck(&signs[2..], &["id"]), json!([[refund["id"]]])]);

    let sign = async |api: &Api, approval: &Value| {
        let decision = if approval["data"] == 2 { "rejected" } else { "approved" };
        api.post_json(&path_of(approval), json!({ "decision": decision, "comment": approval["data"].to_string() }))
            .await
    };
    assert_eq!(sign(&dev.api, &signs[1]).await.0, 200);
    let brief = dev.api.start("approvals", json!([{ "name": "brief", "timeout": "100ms" }])).await;
    assert_eq!(
        fields(&dev.api.output(&brief).await[0], &["decision", "by", "comment"]),
        json!(["expired", null, null])
    );
    let dropped = dev.api.start("approvals", json!([{ "name": "dropped" }])).await;
    let withdrawn = open_approvals(&dev.api, &dropped, 1).await.remove(0);
    dev.api.post_json(&format!("/v1/runs/{dropped}/cancel"), json!({})).await;
    dev.api.ended(&dropped).await;
    dev.api.reaches(&parallel, "held").await;
    restart_from_the_store(&mut dev).await;

    let api = &dev.api;
    assert_eq!(api.get("/v1/approvals").await["approvals"], json!([signs[0], signs[2], signs[3], refund]));
    let expired = json!({ "id": api.list(&brief, "steps").await[0]["approvalId"] });
    for (approval, status) in [(&expired, "expired"), (&withdrawn, "withdrawn"), (&signs[1], "decided")] {
        assert_eq!(refusal(&sign(api, approval).await), (409, "APPROVAL_DECIDED"), "{status}");
    }
    assert_eq!(api.get(&path_of(&expired)).await["status"], "expired");
    for approval in [&signs[3], &signs[0], &signs[2]] {
        assert_eq!(sign(api, approval).await.0, 200);
    }
    let expected = json!([["approved", "0"], ["approved", "1"], ["rejected", "2"], ["approved", "3"]]);
    assert_eq!(pluck(api.output(&parallel).await.as_array().unwrap(), &["decision", "comment"]), expected);

    let path = path_of(&refund);
    for body in
        [json!({}), json!({ "decision": "expired" }), json!({ "decision": "approved", "comment": "x".repeat(1001) })]
    {
        assert_eq!(refusal(&api.post_json(&path, body).await), (400, "INVALID_REQUEST"));
    }
    let decisions = ["approved", "rejected"].repeat(5);
    let answers =
        join_all(decisions.iter().map(|decision| api.post_json(&path, json!({ "decision": decision })))).await;
    let first = answers.iter().position(|(status, _)| *status == 200).unwrap();
    assert_eq!(answers.iter().filter(|answer| refusal(answer) == (409, "APPROVAL_DECIDED")).count(), 9);
    let (run, shown) = (api.ended(&single).await, api.get(&path).await);
    assert!([&run["decision"], &shown["status"], &run["output"][0]["decision"]] == [decisions[first]; 3], "{run}");
    assert_eq!(fields(&run["output"][0], &["by", "at"]), json!([run["originRef"], shown["at"]]));
    assert_eq!(api.get("/v1/approvals").await["approvals"], json!([]));
}

#[tokio::test]
async fn a_run_can_be_queried_updated_and_followed() {
    let dev = dev_with(WORKFLOWS).await;
    side_by_side!(&dev =>
        a_query_reads_an_open_or_closed_run_and_records_nothing,
        an_update_is_validated_runs_steps_and_acts_once_for_a_key,
        a_validator_sees_what_earlier_updates_did,
        a_slow_update_can_be_awaited_again,
        updates_during_continue_as_new_are_each_applied_once,
        an_update_that_causes_a_continue_as_new_gets_its_result,
        a_stream_sends_the_history_in_order_and_ends,
        the_end_of_a_run_is_announced,
        timing_adds_up,
    );
}

async fn a_query_reads_an_open_or_closed_run_and_records_nothing(Dev { api, .. }: &Dev) {
    let id = api.start("account", Value::Null).await;
    let query = async |name: &str| api.read(&format!("/v1/runs/{id}/queries/{name}")).await;
    assert_eq!(query("total").await, (200, json!(0)));
    api.post_json(&format!("/v1/runs/{id}/updates/add"), json!(5)).await;
    api.waits_in(&id, "close").await;
    let before = api.list(&id, "timeline").await;
    assert_eq!([query("total").await, query("total?input=3").await], [(200, json!(5)), (200, json!(15))]);
    for (name, status, code, cause) in
        [("broken", 422, "QUERY_FAILED", "no answer"), ("sum", 404, "QUERY_NOT_FOUND", "total")]
    {
        let answer = query(name).await;
        assert!(
            refusal(&answer) == (status, code) && text(&answer.1["error"]["message"]).contains(cause),
            "{answer:?}"
        );
    }
    assert_eq!(api.list(&id, "timeline").await, before);

    api.signal(&id, "close", json!(2)).await;
    assert_eq!(query("total").await, (200, json!(7)), "a signal that was accepted is seen");
    assert_eq!(api.output(&id).await, 7);
    assert_eq!(query("total").await, (200, json!(7)));
}

async fn an_update_is_validated_runs_steps_and_acts_once_for_a_key(Dev { api, .. }: &Dev) {
    let id = api.start("account", Value::Null).await;
    let path = |name: &str| format!("/v1/runs/{id}/updates/{name}");
    assert_eq!(api.post_json(&path("add"), json!(1)).await, (200, json!(1)));
    for (name, amount, code, cause) in [
        ("add", -1, "UPDATE_REJECTED", "must be positive"),
        ("add", 0, "UPDATE_REJECTED", ""),
        ("subtract", 1, "UPDATE_REJECTED", "subtract"),
        ("broken", 1, "UPDATE_FAILED", "no change"),
    ] {
        let answer = api.post_json(&path(name), json!(amount)).await;
        assert!(refusal(&answer) == (422, code) && text(&answer.1["error"]["message"]).contains(cause), "{answer:?}");
    }
    let add = path("add");
    assert_eq!(join_all((0..5).map(|_| api.post_json_with_key(&add, "k", json!(10)))).await, vec![(200, json!(11)); 5]);
    assert_eq!(api.post_json(&add, json!(100)).await, (200, json!(111)));
    api.signal(&id, "close", json!(0)).await;
    assert_eq!(api.output(&id).await, 111);

    assert_eq!(api.post_json_with_key(&add, "k", json!(10)).await, (200, json!(11)));
    assert_eq!(refusal(&api.post_json(&add, json!(1)).await), (409, "RUN_CLOSED"));
    let (mut steps, mut timeline) = (api.list(&id, "steps").await, api.list(&id, "timeline").await);
    steps.retain(|step| step["name"] == "book");
    timeline.retain(|event| event["type"] == "updateAccepted");
    assert_eq!(pluck(&steps, &["output"]), json!([[1], [10], [100]]));
    assert_eq!(pluck(&timeline, &["name"]), json!([["add"], ["broken"], ["add"], ["add"]]));
}

async fn a_validator_sees_what_earlier_updates_did(Dev { api, .. }: &Dev) {
    let id = api.start("stock", json!(10)).await;
    api.waits_in(&id, "close").await;
    let take = async |key: &str, wait: &str| {
        api.post_json_with_key(&format!("/v1/runs/{id}/updates/take?wait={wait}"), key, json!(7)).await
    };
    // The pause makes the two updates reach the workflow's code together.
    api.post_json(&format!("/v1/runs/{id}/pause"), json!({})).await;
    assert_eq!([take("first", "1ms").await.0, take("second", "1ms").await.0], [202, 202]);
    api.post_json(&format!("/v1/runs/{id}/resume"), json!({})).await;
    assert_eq!(take("first", "30s").await, (200, json!(3)));
    let second = take("second", "30s").await;
    assert_eq!(refusal(&second), (422, "UPDATE_REJECTED"), "{second:?}");
}

async fn a_slow_update_can_be_awaited_again(Dev { api, .. }: &Dev) {
    let id = api.start("account", Value::Null).await;
    let slow = async |key: &str, wait: &str| {
        api.post_json_with_key(&format!("/v1/runs/{id}/updates/slow?wait={wait}"), key, Value::Null).await
    };
    let (status, run) = slow("first", "50ms").await;
    assert_eq!((status, text(&run["id"])), (202, &*id));
    api.signal(&id, "release", json!("done")).await;
    assert_eq!(slow("first", "30s").await, (200, json!("done")));

    assert_eq!(slow("cut off", "50ms").await.0, 202);
    api.signal(&id, "close", json!(0)).await;
    assert_eq!(refusal(&slow("cut off", "30s").await), (409, "RUN_CLOSED"));
}

async fn updates_during_continue_as_new_are_each_applied_once(Dev { api, .. }: &Dev) {
    api.start_with("tally", json!({ "workflowId": "tally", "input": [] })).await;
    let add = async |item: usize| {
        let (status, position) =
            api.post_json_with_key("/v1/workflow-ids/tally/updates/add", &item.to_string(), json!(item)).await;
        assert_eq!(status, 200, "{position}");
        position.as_u64().unwrap() as usize
    };
    let positions: Vec<usize> = stream::iter(0..24).map(&add).buffered(4).collect().await;
    assert_eq!(stream::iter(0..24).map(&add).buffered(4).collect::<Vec<_>>().await, positions, "a repeat acts no more");
    let items: Vec<usize> = serde_json::from_value(api.get("/v1/workflow-ids/tally/queries/items").await).unwrap();
    assert_eq!(items.len(), 24, "{items:?}");
    assert!(
        positions.iter().enumerate().all(|(item, position)| items[position - 1] == item),
        "{positions:?} {items:?}"
    );
}

async fn an_update_that_causes_a_continue_as_new_gets_its_result(Dev { api, .. }: &Dev) {
    api.start_with("prompt-tally", json!({ "workflowId": "prompt", "input": [] })).await;
    for position in 1..=2 {
        assert_eq!(api.post_json("/v1/workflow-ids/prompt/updates/add", json!("item")).await, (200, json!(position)));
    }
}

/// Returns the name, id and data of each server-sent event.
fn events_of(stream: &str) -> Vec<(String, u64, Value)> {
    let event = |block: &str| {
        let field = |name: &str| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim_start);
        let (name, id, data) = (field("event:")?, field("id:").unwrap(), field("data:").unwrap());
        Some((name.to_owned(), id.parse().unwrap(), serde_json::from_str(data).unwrap()))
    };
    stream.split("\n\n").filter_map(event).collect()
}

async fn a_stream_sends_the_history_in_order_and_ends(Dev { api, .. }: &Dev) {
    let id = api.start("talk", Value::Null).await;
    let open = |query: &str| api.request(Method::GET, &format!("/v1/runs/{id}/stream{query}")).timeout(TIMEOUT);
    let (mut response, mut bytes) = (open("").send().await.unwrap(), Vec::new());
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    while !String::from_utf8_lossy(&bytes).contains("\"status\":\"sleeping\"") {
        bytes.extend(response.chunk().await.unwrap().expect("the stream is open while the run is"));
    }
    api.signal(&id, "answer", json!("two\n\nlines")).await;
    bytes.extend(response.bytes().await.unwrap());

    let mut events = events_of(str::from_utf8(&bytes).unwrap());
    let (name, end, run) = events.pop().unwrap();
    assert_eq!((&*name, &run["output"], &run), ("run", &json!("two\n\nlines"), &api.ended(&id).await));
    events.retain(|(name, ..)| name != "run");
    assert!(events.is_sorted_by(|one, next| one.1 < next.1), "{events:?}");
    for (kind, list) in [("timeline", "timeline"), ("log", "logs")] {
        let streamed: Vec<_> = events.iter().filter(|(name, ..)| name == kind).map(|(.., data)| data.clone()).collect();
        assert_eq!(streamed, api.list(&id, list).await);
    }

    let inside = events.iter().position(|(.., data)| data["message"] == "inside").unwrap();
    let (middle, rest) = (events[inside].1, &events[inside + 1..]);
    for (request, expected) in [
        (open("").header("Last-Event-ID", middle), rest),
        (open(&format!("?cursor={middle}")), rest),
        (open("?cursor=1").header("Last-Event-ID", end), &[]),
    ] {
        let resumed = events_of(&request.send().await.unwrap().text().await.unwrap());
        assert_eq!(resumed, [expected, &[("run".to_owned(), end, run.clone())]].concat());
    }
}

async fn the_end_of_a_run_is_announced(dev: &Dev) {
    let (api, nats) = (&dev.api, dev.publisher().await.client());
    let mut announcements = nats.subscribe("stepwell.finished.default.announced").await.unwrap();
    // NATS handles a connection's messages in order, so its reply to this request shows that the subscription is
    // active.
    nats.request("stepwell.trigger.default.trigger", "null".into()).await.unwrap();
    let mut next = async || {
        let message = tokio::time::timeout(TIMEOUT, announcements.next()).await.unwrap().unwrap();
        let announced: Value = serde_json::from_slice(&message.payload).unwrap();
        let run = api.get(&format!("/v1/runs/{}", text(&announced["id"]))).await;
        let shared = ["id", "workflow", "version", "workflowId", "status", "finishedAt", "nextRunId"];
        assert_eq!(fields(&announced, &shared), fields(&run, &shared));
        json!([announced["status"], announced["output"], announced["error"]["code"]])
    };
    api.start_with("announced", json!({ "input": { "é": 1 }, "workflowId": "announced" })).await;
    assert_eq!(next().await, json!(["completed", { "é": 1 }, null]));
    api.start("announced", json!("fail")).await;
    assert_eq!(next().await, json!(["failed", null, "WORKFLOW_FAILED"]));
    api.start("announced", json!("continue")).await;
    assert_eq!(next().await, json!(["continued_as_new", null, null]));
    assert_eq!(next().await, json!(["completed", null, null]), "a large output is left out");
    let delayed = api.start_with("announced", json!({ "delay": "1h" })).await;
    api.post_json(&format!("/v1/runs/{delayed}/terminate"), json!({})).await;
    assert_eq!(next().await, json!(["terminated", null, "TERMINATED"]));
}

async fn timing_adds_up(Dev { api, .. }: &Dev) {
    let code = "const work = () => step.run('work', () => new Promise((end) => setTimeout(end, 300)));
        await Promise.all([work(), work(), work(), work()]);
        await step.waitForSignal('go');";
    let id = api.start("evaluate", json!(code)).await;
    let waited =
        async || api.get(&format!("/v1/runs/{id}")).await["timing"]["waitsMs"].as_u64().filter(|ms| *ms >= 400);
    until("an open run shows its wait so far", waited).await;
    api.signal(&id, "go", Value::Null).await;
    let run = api.ended(&id).await;
    let [steps, waits, startup, in_line] =
        ["stepsMs", "waitsMs", "startupMs", "inLineMs"].map(|part| run["timing"][part].as_u64().unwrap());
    assert!(steps >= 299 && waits >= 400 && run["durationMs"] == steps + waits + startup, "{run}");
    assert!(millis_between(&run["firstStartedAt"], &run["finishedAt"]).abs_diff(steps + waits + startup) <= 1, "{run}");
    assert!(millis_between(&run["startedAt"], &run["firstStartedAt"]).abs_diff(in_line) <= 1, "{run}");

    // The time during which steps run concurrently is counted once.
    let timeline = api.list(&id, "timeline").await;
    let asked = timeline.iter().find(|event| event["type"] == "stepWaiting").unwrap();
    assert!(steps <= millis_between(&run["firstStartedAt"], &asked["at"]) + 2, "{run}");
}
