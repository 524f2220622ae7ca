//! `stepwell workflows`

use clap::{Args, Subcommand};

use super::schedules::rhythm;
use crate::client::{Client, Connection, Object};
use crate::output;

#[derive(Args)]
pub struct Workflows {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show one, with the URL of its webhook
    Show { name: String },
    /// List its versions, newest first
    Versions { name: String },
    /// Go on accepting its runs, but give none to an executor
    Pause(Chosen),
    /// Let its runs go on
    Resume(Chosen),
    /// Keep its triggers from firing
    Off(Chosen),
    /// Let its triggers fire
    On(Chosen),
    /// Give its webhook a new URL; the old one stops working
    NewWebhookUrl { name: String },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    names: Vec<String>,
    /// Every workflow
    #[arg(long)]
    all: bool,
}

impl Workflows {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action {
            None => {}
            Some(Action::Show { name }) => return show(&client.get(&["workflows", &name], &[]).await?, json),
            Some(Action::NewWebhookUrl { name }) => {
                return show(&client.post(&["workflows", &name, "webhook-url"], &()).await?, json);
            }
            Some(Action::Versions { name }) => {
                return versions(&client.get(&["workflows", &name, "versions"], &[]).await?, json);
            }
            Some(Action::Pause(chosen)) => chosen.post(&client, "pause").await?,
            Some(Action::Resume(chosen)) => chosen.post(&client, "resume").await?,
            Some(Action::Off(chosen)) => chosen.post(&client, "off").await?,
            Some(Action::On(chosen)) => chosen.post(&client, "on").await?,
        }
        let header = ["WORKFLOW", "STATUS", "VERSION", "PUBLISHED", "DRAFT", "TRIGGERS"];
        output::list(&client.get(&["workflows"], &[]).await?, json, "workflows", header, |workflow| {
            let [name, status, version, at] =
                ["name", "status", "version", "publishedAt"].map(|field| workflow.text(field));
            [name, status, version, at, newer_draft(workflow).unwrap_or_default(), triggers(workflow)]
        })
    }
}

impl Chosen {
    async fn post(mut self, client: &Client, verb: &str) -> anyhow::Result<()> {
        if self.all {
            self.names =
                client.get_all(&["workflows"], &[], "workflows").await?.iter().map(|it| it.text("name")).collect();
        }
        for name in &self.names {
            client.post(&["workflows", name, verb], &()).await?;
        }
        Ok(())
    }
}

fn newer_draft(workflow: &Object) -> Option<String> {
    workflow.optional("draftVersion").filter(|draft| *draft != workflow.text("version"))
}

fn triggers(workflow: &Object) -> String {
    let describe = |trigger: &Object| {
        let of_runs =
            |kind| trigger.optional(kind).map(|name| format!("{kind} of {}", if name == "{}" { "any" } else { &name }));
        let kinds = [
            trigger.optional("event"),
            trigger.json("webhook").map(|_| "webhook".to_owned()),
            of_runs("error"),
            of_runs("runFinished"),
        ];
        let filter = trigger.optional("if").map(|filter| format!(" if {filter}")).unwrap_or_default();
        kinds.into_iter().flatten().next().unwrap_or_else(|| rhythm(trigger)) + &filter
    };
    workflow.list("triggers").iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn show(answer: &str, json: bool) -> anyhow::Result<()> {
    if json {
        output::json(answer);
        return Ok(());
    }
    let workflow = Object::parse(answer)?;
    output::fields([
        ("Workflow", workflow.optional("name")),
        ("Description", workflow.optional("description")),
        ("Status", workflow.optional("status")),
        ("Version", workflow.optional("version")),
        ("Published", workflow.optional("publishedAt")),
        ("Draft", newer_draft(&workflow)),
        ("Triggers", Some(triggers(&workflow)).filter(|triggers| !triggers.is_empty())),
        ("Webhook", workflow.optional("webhookUrl")),
        ("Listening", workflow.object("listening").map(|listening| format!("until {}", listening.text("until")))),
    ]);
    Ok(())
}

fn versions(answer: &str, json: bool) -> anyhow::Result<()> {
    output::list(answer, json, "versions", ["VERSION", "DEPLOYED", "IS"], |version| {
        let roles: Vec<_> = ["published", "draft"].into_iter().filter(|role| version.is_true(role)).collect();
        [version.text("version"), version.text("deployedAt"), roles.join(", ")]
    })
}
