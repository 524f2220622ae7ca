//! `stepwell schedules`

use anyhow::bail;
use clap::{Args, Subcommand};
use serde_json::json;

use super::examples;
use crate::client::{Client, Connection, Object};
use crate::follow::Following;
use crate::output;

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
    Show(Chosen),
    /// Stop a schedule's ticks; those during the pause never run
    #[command(after_help = examples!("schedules pause report"))]
    Pause(Chosen),
    /// Let a schedule tick again
    #[command(after_help = examples!("schedules resume report"))]
    Resume(Chosen),
    /// Start a run of a schedule now, paused or not, and print its id
    #[command(after_help = examples!("schedules fire report nightly"))]
    Fire {
        #[command(flatten)]
        chosen: Chosen,
        /// Follow the run to its end
        #[arg(long)]
        wait: bool,
    },
}

#[derive(Args)]
struct Chosen {
    workflow: String,
    /// The schedule's name, if the workflow has several
    name: Option<String>,
}

impl Schedules {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action {
            None => list(&client.get(&["schedules"], &[]).await?, json),
            Some(Action::Show(chosen)) => {
                show(&client.get(&["schedules", &chosen.workflow, &chosen.name(&client).await?], &[]).await?, json)
            }
            Some(Action::Pause(chosen)) => show(&chosen.post(&client, "pause").await?, json),
            Some(Action::Resume(chosen)) => show(&chosen.post(&client, "resume").await?, json),
            Some(Action::Fire { chosen, wait }) => {
                let answer = chosen.post(&client, "fire").await?;
                if wait {
                    return Following::default().show(&client, &answer, json).await;
                }
                output::answer(&answer, json, Object::parse(&answer)?.text("id"));
                Ok(())
            }
        }
    }
}

impl Chosen {
    async fn name(&self, client: &Client) -> anyhow::Result<String> {
        let workflow = &self.workflow;
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        let all = client.get_all(&["schedules"], &[("workflow", Some(workflow))], "schedules").await?;
        match &all.iter().map(|schedule| schedule.text("name")).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] => bail!("there is no schedule of a workflow {workflow:?}\nSee: stepwell schedules"),
            names => bail!("{workflow} has several schedules; name one of {}", names.join(", ")),
        }
    }

    async fn post(&self, client: &Client, verb: &str) -> anyhow::Result<String> {
        client.post(&["schedules", &self.workflow, &self.name(client).await?, verb], &json!({})).await
    }
}

/// Of a schedule, or of the trigger that declares it.
pub fn rhythm(schedule: &Object) -> String {
    match schedule.optional("every") {
        Some(interval) => format!("every {interval}"),
        None => format!("{} ({})", schedule.text("cron"), schedule.text("timezone")),
    }
}

fn list(answer: &str, json: bool) -> anyhow::Result<()> {
    let header = ["WORKFLOW", "SCHEDULE", "WHEN", "STATUS", "NEXT", "LAST", "SKIPPED"];
    output::list(answer, json, "schedules", header, |schedule| {
        let [workflow, name, status, skipped] =
            ["workflow", "name", "status", "skipped"].map(|field| schedule.text(field));
        let next = schedule.optional("heldUpBy").or(schedule.strings("nextTimes").into_iter().next());
        let last = schedule.object("lastRun").map(|run| run.text("scheduledAt"));
        [workflow, name, rhythm(schedule), status, next.unwrap_or_default(), last.unwrap_or_default(), skipped]
    })
}

fn show(answer: &str, json: bool) -> anyhow::Result<()> {
    let schedule = Object::parse(answer)?;
    if json {
        output::json(answer);
        return Ok(());
    }
    let skips = schedule.list("recentSkips");
    let skipped: Vec<String> = [schedule.text("skipped")].into_iter().chain(skips.iter().map(skip)).collect();
    let last_run = schedule.object("lastRun").map(|run| format!("{} for {}", run.text("id"), run.text("scheduledAt")));
    output::fields([
        ("Schedule", schedule.optional("name")),
        ("Workflow", schedule.optional("workflow")),
        ("When", Some(rhythm(&schedule))),
        ("Catch up", schedule.optional("catchUp")),
        ("Status", schedule.optional("status")),
        ("Held up", schedule.optional("heldUpBy")),
        ("Next", Some(schedule.strings("nextTimes").join("\n")).filter(|times| !times.is_empty())),
        ("Last run", last_run),
        ("Skipped", Some(skipped.join("\n"))),
    ]);
    Ok(())
}

fn skip(skip: &Object) -> String {
    let [first, last, reason] = ["first", "last", "reason"].map(|field| skip.text(field));
    match (skip.count("ticks"), skip.is_true("exact")) {
        (1, _) => format!("{first}: {reason}"),
        (ticks, true) => format!("{first} to {last}, {ticks} ticks: {reason}"),
        (ticks, false) => format!("{first} to {last}, over {ticks} ticks: {reason}"),
    }
}
