//! `stepwell schedules`

use anyhow::bail;
use clap::{Args, Subcommand};
use serde::de::DeserializeOwned;
use serde_json::json;
use stepwell_model::Skip;
use stepwell_model::time::format_duration;
use stepwell_views::{RuleView, RunView, ScheduleView, lists};

use super::examples;
use crate::client::{ApiResponse, Client, Connection};
use crate::follow::FollowOptions;
use crate::output::{self, optional, or_blank};

#[derive(Args)]
pub struct Schedules {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show a schedule with its next times, its last run and the ticks that it skipped
    #[command(after_help = examples!("schedules show report nightly"))]
    Show(ScheduleName),
    /// Pause a schedule; ticks that fall in the pause never run
    #[command(after_help = examples!("schedules pause report"))]
    Pause(ScheduleName),
    /// Resume a paused schedule
    #[command(after_help = examples!("schedules resume report"))]
    Resume(ScheduleName),
    /// Start a run of a schedule now, even if the schedule is paused, and print the run's id
    #[command(after_help = examples!("schedules fire report nightly"))]
    Fire {
        #[command(flatten)]
        schedule: ScheduleName,
        /// Follow the run to its end
        #[arg(long)]
        wait: bool,
    },
}

#[derive(Args)]
struct ScheduleName {
    workflow: String,
    /// The schedule's name, if the workflow has several
    name: Option<String>,
}

impl Schedules {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action {
            None => list(&client.get(&["schedules"], &[]).await?, json),
            Some(Action::Show(schedule)) => {
                show(&client.get(&["schedules", &schedule.workflow, &schedule.name(&client).await?], &[]).await?, json)
            }
            Some(Action::Pause(schedule)) => show(&schedule.post(&client, "pause").await?, json),
            Some(Action::Resume(schedule)) => show(&schedule.post(&client, "resume").await?, json),
            Some(Action::Fire { schedule, wait }) => {
                let run = schedule.post::<RunView>(&client, "fire").await?;
                if wait {
                    return FollowOptions::default().show(&client, &run, json).await;
                }
                output::json_or_text(&run.json, json, run.id.to_string());
            }
        }
        Ok(())
    }
}

impl ScheduleName {
    async fn name(&self, client: &Client) -> anyhow::Result<String> {
        let workflow = &self.workflow;
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        let all = client.get_all::<lists::Schedules>(&["schedules"], &[("workflow", Some(workflow))]).await?;
        match &all.iter().map(|schedule| schedule.rule.name.to_string()).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] => bail!("there is no schedule of a workflow {workflow:?}\nSee: stepwell schedules"),
            names => bail!("{workflow} has several schedules; name one of {}", names.join(", ")),
        }
    }

    async fn post<T: DeserializeOwned>(&self, client: &Client, verb: &str) -> anyhow::Result<ApiResponse<T>> {
        client.post(&["schedules", &self.workflow, &self.name(client).await?, verb], &json!({})).await
    }
}

/// Says when a schedule ticks.
pub fn cadence(rule: &RuleView) -> String {
    match rule.every {
        Some(interval) => format!("every {}", format_duration(interval.0)),
        None => format!("{} ({})", or_blank(&rule.cron), or_blank(&rule.timezone)),
    }
}

fn list(response: &ApiResponse<lists::Schedules>, json: bool) {
    let header = ["WORKFLOW", "SCHEDULE", "WHEN", "STATUS", "NEXT", "LAST", "SKIPPED"];
    output::list(response, json, header, |schedule| {
        let next = optional(&schedule.held_up_by).unwrap_or_else(|| or_blank(&schedule.next_times.first()));
        let last = or_blank(&schedule.last_run.map(|run| run.scheduled_at));
        [
            schedule.workflow.to_string(),
            schedule.rule.name.to_string(),
            cadence(&schedule.rule),
            schedule.status.to_string(),
            next,
            last,
            schedule.skipped.to_string(),
        ]
    });
}

fn show(schedule: &ApiResponse<ScheduleView>, json: bool) {
    if json {
        return output::json(&schedule.json);
    }
    let mut skipped = vec![schedule.skipped.to_string()];
    skipped.extend(schedule.recent_skips.iter().map(skip));
    let next_times: Vec<String> = schedule.next_times.iter().map(ToString::to_string).collect();
    output::fields([
        ("Schedule", Some(schedule.rule.name.to_string())),
        ("Workflow", Some(schedule.workflow.to_string())),
        ("When", Some(cadence(&schedule.rule))),
        ("Catch up", Some(schedule.rule.catch_up.to_string())),
        ("Status", Some(schedule.status.to_string())),
        ("Held up", optional(&schedule.held_up_by)),
        ("Next", Some(next_times.join("\n")).filter(|times| !times.is_empty())),
        ("Last run", schedule.last_run.map(|run| format!("{} for {}", run.id, run.scheduled_at))),
        ("Skipped", Some(skipped.join("\n"))),
    ]);
}

fn skip(Skip { first, last, ticks, exact, reason }: &Skip) -> String {
    match (ticks, exact) {
        (1, _) => format!("{first}: {reason}"),
        (_, true) => format!("{first} to {last}, {ticks} ticks: {reason}"),
        (_, false) => format!("{first} to {last}, over {ticks} ticks: {reason}"),
    }
}
