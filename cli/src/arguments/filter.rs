//! The flags that select runs for a list or a batch.

use std::collections::BTreeMap;

use clap::Args;
use stepwell_model::Timestamp;
use stepwell_model::time::parse_duration;

use crate::client::Client;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only runs with this status, such as running, sleeping, held, completed or failed
    #[arg(long)]
    status: Option<String>,
    /// Only runs in this state, which is a group of statuses
    #[arg(long, value_parser = ["queued", "running", "held", "worked", "failed", "cancelled"])]
    state: Option<String>,
    /// Only runs of this workflow
    #[arg(long)]
    workflow: Option<String>,
    /// Only runs with this workflow id
    #[arg(long)]
    id: Option<String>,
    /// Only runs on this version of the code
    #[arg(long, value_name = "VERSION")]
    run_version: Option<String>,
    /// Only runs that were started this way: api, trigger, schedule, workflow or rerun
    #[arg(long)]
    origin: Option<String>,
    /// Only runs with this error code, such as STEP_FAILED
    #[arg(long, value_name = "CODE", value_parser = |code: &str| anyhow::Ok(code.to_uppercase()))]
    error_code: Option<String>,
    /// Only children of this run, given by its id or its workflow id
    #[arg(long, value_name = "RUN")]
    parent: Option<String>,
    /// Only runs accepted at or after this time, such as 2030-01-31T09:00:00Z, or 10m for ten minutes ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<String>,
    /// Only runs accepted before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<String>,
    /// Only runs with a side effect that may or may not have happened
    #[arg(long)]
    unknown_effects: bool,
    /// Only restored runs that have not been released
    #[arg(long)]
    needs_release: bool,
    /// Include test runs
    #[arg(long)]
    include_test: bool,
    /// A filter expression, such as 'workflow = "refund" AND status = "failed"'
    #[arg(long)]
    pub query: Option<String>,
}

/// Converts a duration to the time that long ago. Any other text is returned unchanged, for the API to check.
fn parse_time(text: &str) -> anyhow::Result<String> {
    let Ok(ago) = parse_duration(text) else { return Ok(text.to_owned()) };
    let micros = ago.as_micros().min(1 << 50) as i64;
    Ok(Timestamp(Timestamp::now().0 - micros).to_string())
}

impl Filter {
    /// Returns the filters that are set, except `--query`, under the names that the API uses.
    pub async fn fields(&self, client: &Client) -> anyhow::Result<BTreeMap<&'static str, String>> {
        let parent = match &self.parent {
            Some(parent) => Some(client.run_id(parent).await?),
            None => None,
        };
        Ok(self.fields_with_parent(parent))
    }

    /// The values stay text, so that the server checks them and can accept values that this release does not know.
    fn fields_with_parent(&self, parent: Option<String>) -> BTreeMap<&'static str, String> {
        let fields = [
            ("status", &self.status),
            ("state", &self.state),
            ("workflow", &self.workflow),
            ("workflowId", &self.id),
            ("version", &self.run_version),
            ("origin", &self.origin),
            ("errorCode", &self.error_code),
            ("parentRunId", &parent),
            ("since", &self.since),
            ("until", &self.until),
            ("unknownEffects", &self.unknown_effects.then(|| "true".to_owned())),
            ("needsRelease", &self.needs_release.then(|| "true".to_owned())),
            ("includeTest", &self.include_test.then(|| "true".to_owned())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use stepwell_model::RunFilter;

    use super::*;

    #[test]
    fn every_field_of_the_apis_filter_has_a_flag() {
        let line = "runs --status a --state held --workflow a --id a --run-version a --origin a --error-code a \
            --since 1h --until 1h --unknown-effects --needs-release --include-test";
        let matches = Filter::augment_args(clap::Command::new("runs")).get_matches_from(line.split(' '));
        let sent = Filter::from_arg_matches(&matches).unwrap().fields_with_parent(Some("a".to_owned()));

        let filter = RunFilter { unknown_effects: Some(true), needs_release: Some(true), ..RunFilter::default() };
        let mut known: BTreeMap<String, serde_json::Value> = serde_json::from_value(serde_json::json!(filter)).unwrap();
        // Only `--query` can name an environment.
        known.remove("environment");
        assert_eq!(Vec::from_iter(sent.into_keys()), Vec::from_iter(known.into_keys()));
    }
}
