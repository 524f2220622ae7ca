//! API keys, and who may use each route.

use reqwest::Method;
use serde_json::{Value, json};
use stepwell_ingress::{RequiredAccess, Route, routes};
use stepwell_model::Role;
use stepwell_testbed::{Api, CommandOutput};

use crate::checks::{fields, refusal, restart_from_the_store, text};
use crate::{SERVICES, cluster, dev, pluck};

/// Creates an API key. Returns a client that uses the key, and the key's id.
async fn create_key(admin: &Api, request: Value) -> (Api, String) {
    let (status, key) = admin.post_json("/v1/keys", request).await;
    assert_eq!(status, 201, "{key}");
    (Api::new(&admin.url, text(&key["apiKey"])), text(&key["id"]).to_owned())
}

async fn revoke(api: &Api, id: &str) -> (u16, Value) {
    Api::send(api.request(Method::DELETE, &format!("/v1/keys/{id}"))).await
}

/// Calls the route with `name` as the first path parameter. Returns the status, and the body if the request is refused.
async fn try_route(api: &Api, route: &Route, name: &str) -> (u16, String) {
    let mut names = [name, "a"].into_iter();
    let path: Vec<_> =
        route.path.split('/').map(|part| if part.starts_with('{') { names.next().unwrap() } else { part }).collect();
    let body = match &route.path {
        path if path.starts_with("/v1/approvals") => r#"{"decision": "approved"}"#,
        path if path.ends_with("/fail") => r#"{"error": {"message": "no"}}"#,
        _ => "{}",
    };
    let answer = api.request(route.method.clone(), &path.join("/")).body(body).send().await.unwrap();
    let status = answer.status().as_u16();
    (status, if status < 400 { String::new() } else { answer.text().await.unwrap() })
}

#[tokio::test]
async fn every_route_needs_its_role_and_shows_nothing_of_another_organization() {
    let dev = dev(&[]).await;
    let api = &dev.api;
    let mut holders = Vec::new();
    for role in [Role::Worker, Role::Viewer, Role::Operator, Role::Developer, Role::Admin] {
        holders.push((role, create_key(api, json!({ "owner": "ada", "role": role })).await));
    }
    let stranger = Api::new(&api.url, text(&api.post_json("/v1/orgs", json!({ "name": "other" })).await.1["apiKey"]));
    let run = api
        .start_with("evaluate", json!({ "input": "await step.approval('a', { timeout: 1 })", "workflowId": "mine" }))
        .await;
    api.ended(&run).await;
    let approval = text(&api.list(&run, "steps").await[0]["approvalId"]).to_owned();
    let (_, batch) = api.post_json("/v1/batches", json!({ "action": "cancel", "filter": { "workflow": "nap" } })).await;
    crate::secrets::set(api, "TOKEN", "value").await;
    let yearly = r#"import { workflow } from "stepwell";
        export default workflow({ name: "yearly", triggers: [{ name: "a", every: "365d" }] }, () => 1);"#;
    api.deploy(&[("yearly.ts", yearly), ("drawn.flow.yaml", "steps: [set: 1]")]).await;
    crate::checks::publish(&dev, "unheard", json!(1)).await;
    let letter = text(&api.get("/v1/dead-letters").await["deadLetters"][0]["id"]).to_owned();

    api.start("evaluate", json!("await step.task('t', { queue: 'q', heartbeat: '10m' })")).await;
    let task =
        text(&api.post_json("/v1/tasks/poll?wait=30s", json!({ "queue": "q" })).await.1["tasks"][0]["id"]).to_owned();

    // Each collection has two samples: a name that exists in the organization, and a name that exists nowhere.
    let no_run = "00000000-0000-7000-8000-000000000000";
    let no_approval = approval.replace(&run, no_run);
    let samples = |collection: &str| match collection {
        "runs" => [&*run, no_run],
        "workflow-ids" => ["mine", "missing"],
        "tasks" => [&*task, &*no_approval],
        "workflows" | "events" | "tools" => ["drawn", "missing"],
        "approvals" => [&*approval, &*no_approval],
        "batches" => [text(&batch["id"]), no_run],
        "dead-letters" => [&*letter, no_run],
        "keys" => [&*holders[0].1.1, "key_missing"],
        "schedules" => ["yearly", "missing"],
        "secrets" => ["TOKEN", "MISSING"],
        "orgs" => ["default", "missing"],
        _ => panic!("add samples for /v1/{collection}"),
    };
    // The path parameter of these routes does not have to name something that exists.
    let makes = ["POST /v1/events/{*name}", "PUT /v1/secrets/{name}"];

    for route in routes() {
        let what = format!("{} {}", route.method, route.path);
        assert!(
            route.method == Method::GET || route.path == "/mcp" || route.need != RequiredAccess::Role(Role::Viewer),
            "a viewer may {what}"
        );
        let has_parameter = route.path.contains('{');
        let [own, missing] = if has_parameter { samples(route.path.split('/').nth(2).unwrap()) } else { ["", ""] };
        let keyless =
            api.http.request(route.method.clone(), format!("{}{}", api.url, route.path)).send().await.unwrap();
        assert_eq!(
            [keyless.status().as_u16(), try_route(&Api::new(&api.url, "guess"), &route, own).await.0],
            [401; 2],
            "{what}"
        );
        for (role, (holder, _)) in &holders {
            let allowed = match route.need {
                RequiredAccess::Role(least) => least <= *role,
                RequiredAccess::Tasks => *role == Role::Worker || *role >= Role::Developer,
                RequiredAccess::PlatformAdmin => false,
            };
            let (status, answer) = try_route(holder, &route, missing).await;
            assert!((status == 403) != allowed && status != 401 && status < 500, "{role:?} {what}: {status} {answer}");
        }
        assert_ne!(try_route(api, &route, missing).await.0, 403, "{what}");
        if has_parameter && !makes.contains(&&*what) {
            let (status, answer) = try_route(&stranger, &route, own).await;
            let expected = match route.need {
                RequiredAccess::Role(_) => 404,
                RequiredAccess::Tasks => 409,
                RequiredAccess::PlatformAdmin => 403,
            };
            assert_eq!(status, expected, "{what}");
            assert_eq!(
                (status, answer.replace(own, missing).replace(&run, no_run)),
                try_route(&stranger, &route, missing).await,
                "{what}"
            );
            // The owner must be able to read the sample, or the check above would prove nothing. Queries are left out
            // because the sample run has no such query.
            if route.method == Method::GET && !route.path.contains("/queries/") {
                assert_eq!(try_route(api, &route, own).await.0, 200, "{what}");
            }
        } else if route.path == "/v1/run-counts" {
            assert_eq!(stranger.get(&route.path).await["worked"], json!({ "count": 0, "exact": true }));
        } else if route.path == "/v1/overview" {
            let finished = async |api: &Api| {
                api.get(&route.path).await["activity"].as_array().unwrap().iter().any(|it| it["finished"] != 0)
            };
            assert_eq!([finished(api).await, finished(&stranger).await], [true, false]);
        } else if route.method == Method::GET && route.need != RequiredAccess::PlatformAdmin {
            let (list, expected) = (stranger.get(&route.path).await, usize::from(route.path == "/v1/keys"));
            assert_eq!(list.as_object().unwrap().values().find_map(Value::as_array).unwrap().len(), expected, "{what}");
        }
    }
}

#[tokio::test]
async fn a_revoked_key_stops_at_every_ingress_and_does_not_come_back() {
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&[&SERVICES[..], &["ingress"]].concat()).await;
    let [first, elsewhere] = <[Api; 2]>::try_from(cluster.apis("default")).ok().unwrap();
    let first_id = text(&first.get("/v1/keys").await["keys"][0]["id"]).to_owned();
    assert_eq!(refusal(&revoke(&first, &first_id).await), (409, "LAST_ADMIN_KEY"));

    let (admin, _) = create_key(&first, json!({ "owner": "ada", "role": "admin" })).await;
    let platform = json!({ "owner": "bob", "role": "admin", "platformAdmin": true });
    assert_eq!(refusal(&admin.post_json("/v1/keys", platform.clone()).await), (403, "FORBIDDEN"));
    assert_eq!(refusal(&revoke(&admin, &first_id).await), (403, "FORBIDDEN"));

    let (successor, _) = create_key(&first, platform).await;
    successor.get("/v1/orgs").await;
    elsewhere.get("/v1/workflows").await;
    assert_eq!(revoke(&successor, &first_id).await.0, 200);
    assert_eq!([elsewhere.read("/v1/workflows").await.0, first.read("/v1/workflows").await.0], [401, 401]);

    let ingress = cluster.all("ingress")[0];
    cluster.members[ingress].restart();
    cluster.ready().await;
    assert_eq!(cluster.api().read("/v1/workflows").await.0, 401);
    let keys = Api::new(&elsewhere.url, &admin.key).get("/v1/keys").await;
    assert_eq!(
        pluck(keys["keys"].as_array().unwrap(), &["owner", "platformAdmin"]),
        json!([["ada", false], ["bob", true]])
    );
}

#[tokio::test]
async fn a_key_is_shown_once_and_names_its_owner() {
    let mut dev = dev(&[]).await;
    let made = CommandOutput::of(
        dev.command(),
        &["keys", "create", "--owner", "ada", "--role", "admin", "--name", "laptop", "--json"],
    )
    .await
    .json();
    assert_eq!(fields(&made, &["owner", "role", "name"]), json!(["ada", "admin", "laptop"]));
    let ada = Api::new(&dev.api.url, text(&made["apiKey"]));
    let listed = CommandOutput::of(dev.command(), &["keys", "--json"]).await;
    assert!(listed.out.contains(text(&made["id"])) && !listed.out.contains(&ada.key));
    let own_id = text(&listed.json()["keys"][0]["id"]).to_owned();

    let run = dev.api.start("evaluate", json!("return (await step.approval('a')).by")).await;
    assert_eq!(dev.api.reaches(&run, "held").await["originRef"], *own_id);
    CommandOutput::of(dev.command(), &["approve", &run, "--api-key", &ada.key]).await.succeeded();
    assert_eq!([&ada.output(&run).await, &ada.run("echo", Value::Null).await["originRef"]], ["ada", "ada"]);

    let once = async |key| ada.post_json_with_key("/v1/keys", key, json!({ "owner": "ci", "role": "viewer" })).await.1;
    assert_eq!(once("k").await, once("k").await);
    assert_ne!(once("k").await["apiKey"], once("other").await["apiKey"]);
    for (body, cause) in [
        (json!({ "role": "viewer" }), "`owner`"),
        (json!({ "owner": "a\nb", "role": "viewer" }), "owner must be one line"),
        (json!({ "owner": "a", "role": "root" }), "`developer`"),
        (json!({ "owner": "a", "role": "viewer", "platformAdmin": true }), "needs the role admin"),
    ] {
        let (status, answer) = dev.api.post_json("/v1/keys", body).await;
        assert!(status == 400 && text(&answer["error"]["message"]).contains(cause), "{answer}");
    }

    CommandOutput::of(dev.command(), &["keys", "revoke", &own_id]).await.prints("Revoked");
    let revoked = std::mem::replace(&mut dev.api, ada).key;
    restart_from_the_store(&mut dev).await;
    assert_eq!(Api::new(&dev.api.url, &revoked).read("/v1/runs").await.0, 401);
    dev.api.get("/v1/orgs").await;
}
