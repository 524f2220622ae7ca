//! `stepwell workflows`

use clap::{Args, Subcommand};
use stepwell_views::{TriggerView, WatchedWorkflow, WorkflowView, lists};

use super::schedules::cadence;
use crate::client::{ApiResponse, Client, Connection};
use crate::output::{self, optional, or_blank};

#[derive(Args)]
pub struct Workflows {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show a workflow, with the URL of its webhook
    Show { name: String },
    /// List a workflow's versions, newest first
    Versions { name: String },
    /// Pause workflows: new runs are still accepted, but no run is sent to an executor
    Pause(Selection),
    /// Resume paused workflows
    Resume(Selection),
    /// Turn off the triggers of workflows
    Off(Selection),
    /// Turn on the triggers of workflows
    On(Selection),
    /// Replace the URL of a workflow's webhook; the old URL stops working
    NewWebhookUrl { name: String },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Selection {
    names: Vec<String>,
    /// Apply to every workflow
    #[arg(long)]
    all: bool,
}

impl Workflows {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action {
            None => list(&client, json).await?,
            Some(Action::Show { name }) => show(&client.get(&["workflows", &name], &[]).await?, json),
            Some(Action::NewWebhookUrl { name }) => {
                show(&client.post(&["workflows", &name, "webhook-url"], &()).await?, json)
            }
            Some(Action::Versions { name }) => {
                versions(&client.get(&["workflows", &name, "versions"], &[]).await?, json)
            }
            Some(Action::Pause(selection)) => selection.change(&client, "pause", json).await?,
            Some(Action::Resume(selection)) => selection.change(&client, "resume", json).await?,
            Some(Action::Off(selection)) => selection.change(&client, "off", json).await?,
            Some(Action::On(selection)) => selection.change(&client, "on", json).await?,
        }
        Ok(())
    }
}

impl Selection {
    /// Posts to the route `verb` of each chosen workflow, and then lists all workflows.
    async fn change(mut self, client: &Client, verb: &str, json: bool) -> anyhow::Result<()> {
        if self.all {
            let workflows = client.get_all::<lists::Workflows>(&["workflows"], &[]).await?;
            self.names = workflows.into_iter().map(|workflow| workflow.name.into_owned()).collect();
        }
        for name in &self.names {
            client.post::<WorkflowView>(&["workflows", name, verb], &()).await?;
        }
        list(client, json).await
    }
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let header = ["WORKFLOW", "STATUS", "VERSION", "PUBLISHED", "DRAFT", "TRIGGERS"];
    output::list(&client.get::<lists::Workflows>(&["workflows"], &[]).await?, json, header, |workflow| {
        [
            workflow.name.to_string(),
            workflow.status.to_string(),
            or_blank(&workflow.version),
            or_blank(&workflow.published_at),
            or_blank(&newer_draft(workflow)),
            triggers(workflow),
        ]
    });
    Ok(())
}

fn newer_draft(workflow: &WorkflowView) -> Option<String> {
    (!workflow.is_draft_published()).then(|| workflow.draft_version.to_string())
}

fn triggers(workflow: &WorkflowView) -> String {
    workflow.triggers.iter().map(trigger).collect::<Vec<_>>().join(", ")
}

fn trigger(trigger: &TriggerView) -> String {
    let of_runs = |kind: &str, workflow: &WatchedWorkflow| match workflow {
        WatchedWorkflow::Named(name) => format!("{kind} of {name}"),
        WatchedWorkflow::Any {} => format!("{kind} of any"),
    };
    let source = match trigger {
        TriggerView { event: Some(event), .. } => event.to_string(),
        TriggerView { webhook: Some(_), .. } => "webhook".to_owned(),
        TriggerView { error: Some(workflow), .. } => of_runs("error", workflow),
        TriggerView { run_finished: Some(workflow), .. } => of_runs("runFinished", workflow),
        TriggerView { schedule: Some(rule), .. } => cadence(rule),
        _ => "a trigger of a newer kind".to_owned(),
    };
    match &trigger.filter {
        Some(filter) => format!("{source} if {filter}"),
        None => source,
    }
}

fn show(workflow: &ApiResponse<WorkflowView>, json: bool) {
    if json {
        return output::json(&workflow.json);
    }
    output::fields([
        ("Workflow", Some(workflow.name.to_string())),
        ("Description", optional(&workflow.description)),
        ("Status", Some(workflow.status.to_string())),
        ("Version", optional(&workflow.version)),
        ("Published", optional(&workflow.published_at)),
        ("Draft", newer_draft(workflow)),
        ("Triggers", Some(triggers(workflow)).filter(|triggers| !triggers.is_empty())),
        ("Webhook", optional(&workflow.webhook_url)),
        ("Listening", workflow.listening.map(|listening| format!("until {}", listening.until))),
    ]);
}

fn versions(response: &ApiResponse<lists::Versions>, json: bool) {
    output::list(response, json, ["VERSION", "DEPLOYED", "IS"], |version| {
        let roles = match (version.published, version.draft) {
            (true, true) => "published, draft",
            (true, false) => "published",
            (false, true) => "draft",
            (false, false) => "",
        };
        [version.version.to_string(), version.deployed_at.to_string(), roles.to_owned()]
    });
}
