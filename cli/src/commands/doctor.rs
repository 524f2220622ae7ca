//! `stepwell doctor` checks that a deployment is running and is configured not to lose data.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use stepwell_bus::link::Links;
use stepwell_bus::{Bus, Server, records, subjects};
use stepwell_model::messages::{
    Diagnose, Finding, GetLimits, GetOrganizations, GetOverview, GetRebuild, Overview, ReadProgress,
};
use stepwell_model::{DEFAULT_ORGANIZATION, Name, Organization, Shard, Timestamp};

use crate::output;
use crate::settings::AdminSettings;

/// How long a check may take, and how long a replica may be silent before it counts as down.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(8);
const LAG_MAX: Duration = Duration::from_secs(30);

type Findings = anyhow::Result<Vec<Finding>>;

pub async fn execute(settings: &AdminSettings, json: bool) -> anyhow::Result<()> {
    let (bus, server) = settings.connect().await?;
    let links = Links::new(&bus);
    let (servers, streams, store, shards, executors) = tokio::join!(
        check("NATS's servers", servers(&bus)),
        check("NATS's streams", streams(&bus, &server)),
        check("the store, through a recorder", records::query_recorder(&bus, Diagnose)),
        shards(&bus, &links),
        check("the executors", executors(&links)),
    );
    let findings = [servers, streams, store, shards, executors].concat();
    if json {
        output::json(&json!({ "findings": findings }).to_string());
    } else {
        for finding in &findings {
            output::data(format!("{:<4}  {}", if finding.ok { "ok" } else { "FAIL" }, finding.message));
        }
    }
    let failed = findings.iter().filter(|finding| !finding.ok).count();
    anyhow::ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}

fn finding(ok: bool, found: String, remedy: &str) -> Finding {
    Finding { ok, message: if ok { found } else { format!("{found}; {remedy}") } }
}

async fn check(what: &str, work: impl Future<Output = Findings>) -> Vec<Finding> {
    let outcome = tokio::time::timeout(RESPONSE_TIMEOUT, work).await.context("there was no answer").flatten();
    outcome.unwrap_or_else(|error| vec![finding(false, format!("cannot check {what}: {error:#}"), "is it running?")])
}

async fn servers(bus: &Bus) -> Findings {
    let responses = bus.nats.request_many(subjects::SERVER_SETTINGS.into(), "".into()).await?;
    let mut findings = Vec::new();
    for response in responses.iter().filter_map(|response| serde_json::from_slice::<Value>(response).ok()) {
        let [name, version] = ["name", "ver"].map(|field| response["server"][field].as_str().unwrap_or_default());
        let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
        let synced = response["data"]["config"]["sync_always"] == true;
        findings.push(finding(
            numbers[..] >= [2, 15][..],
            format!("NATS server {name:.20} has version {version}"),
            "upgrade to 2.15 or newer",
        ));
        let found = format!("NATS server {name:.20} {} every write", if synced { "syncs" } else { "does not sync" });
        findings.push(finding(synced, found, "a power cut can lose accepted runs, so set `sync_interval: always`"));
    }
    anyhow::ensure!(
        !findings.is_empty(),
        "they do not tell their settings, as they do with the accounts that `stepwell bootstrap` writes"
    );
    Ok(findings)
}

async fn streams(bus: &Bus, Server { jetstream, .. }: &Server) -> Findings {
    // Each stream is requested separately, because a request for all their details waits for servers that are down.
    let names: Vec<String> = jetstream.stream_names().try_collect().await?;
    let streams = futures_util::future::try_join_all(names.iter().map(|name| jetstream.get_stream(name))).await?;
    let findings = streams.iter().map(|stream| stream.cached_info()).map(|stream| {
        let followers = stream.cluster.iter().flat_map(|cluster| &cluster.replicas).filter(|peer| !peer.offline);
        // A new leader reports an `active` time of zero for a server that it has never heard from.
        let current = 1 + followers.filter(|peer| !peer.active.is_zero() && peer.active < RESPONSE_TIMEOUT).count();
        let required = stream.config.num_replicas.max(bus.replicas);
        finding(
            current >= required,
            format!("stream {} has {current} of {required} replicas", stream.config.name),
            "bring the other servers up, or add replicas",
        )
    });
    Ok(findings.collect())
}

async fn shards(bus: &Bus, links: &Links) -> Vec<Finding> {
    let mut count = 0;
    let placement = async {
        count = links.to(0).send(GetLimits).await?.shards;
        let unserved =
            links.to(0).send(GetOrganizations).await?.into_iter().filter(|organization| organization.shard >= count);
        let found = unserved.map(|organization| {
            format!("organization {} is on shard {}, which no scheduler serves", organization.name, organization.shard)
        });
        Ok(found.map(|found| finding(false, found, "raise STEPWELL_SHARDS again")).collect())
    };
    let placement = check("the schedulers", placement).await;
    let each = (0..count).map(async |shard| check(&format!("shard {shard}"), one_shard(bus, links, shard)).await);
    [placement, futures_util::future::join_all(each).await.concat()].concat()
}

async fn one_shard(bus: &Bus, links: &Links, shard: Shard) -> Findings {
    let link = links.to(shard);
    let rebuild = link.send(GetRebuild).await?;
    let mut findings = vec![finding(true, format!("shard {shard} has a leader"), "")];
    let checkpoint =
        records::query_recorder(bus, ReadProgress(shard)).await.context("no recorder works on it")?.checkpoint;
    let lag = if checkpoint.position >= link.seen() { Duration::ZERO } else { Timestamp::now().since(checkpoint.at) };
    // After an idle period the last recorded commit is old even though only a few commits are missing, so a small gap
    // passes too.
    let is_caught_up = lag < LAG_MAX || link.seen().sequence.saturating_sub(checkpoint.position.sequence) < 10;
    findings.push(finding(
        is_caught_up,
        format!("the store has shard {shard} up to {}", checkpoint.at),
        "see the recorder's log",
    ));
    if let Some(loss) = rebuild.filter(|rebuild| !rebuild.restored) {
        let found = format!(
            "NATS lost its data once, and with it what shard {shard} did between {} and {}",
            loss.recorded_until, loss.at
        );
        let old = Timestamp::now().since(loss.at) > Duration::from_secs(24 * 60 * 60);
        findings.push(finding(old, found, "look at the runs that failed with PROGRESS_UNKNOWN"));
    }
    Ok(findings)
}

async fn executors(links: &Links) -> Findings {
    let mut pools = BTreeMap::<Name, (usize, usize)>::new();
    let mut all = links.to(0).send(GetOrganizations).await?;
    if all.is_empty() {
        all.push(Organization { name: DEFAULT_ORGANIZATION, shard: 0 });
    }
    for Organization { name, shard } in all {
        let Overview { pool, executors, queued, .. } = links.to(shard).send(GetOverview(name)).await?;
        let (executor_count, waiting) = pools.entry(pool).or_default();
        *executor_count = executors.len();
        *waiting += queued;
    }
    let findings = pools.into_iter().map(|(pool, (executor_count, waiting))| {
        let subject = if executor_count == 0 { "no executor takes" } else { "executors take" };
        let remedy = format!("start one with `stepwell serve executor --executor-pool {pool}`");
        finding(
            executor_count > 0,
            format!("{subject} work in the pool {pool}, where {waiting} runs have yet to begin"),
            &remedy,
        )
    });
    Ok(findings.collect())
}
