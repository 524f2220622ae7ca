//! `stepwell show`

use clap::Args;

use crate::arguments::RunName;
use crate::client::{Connection, Object};
use crate::{output, words};

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    run: RunName,
    #[command(flatten)]
    connection: Connection,
}

impl Show {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let run = client.run(&self.run.name).await?;
        let steps = client.get_all(&["runs", &run.text("id"), "steps"], &[], "steps").await?;
        if json {
            output::json(&run.with("steps", &steps).to_json());
            return Ok(());
        }
        print_run(&run);
        if !steps.is_empty() {
            output::data("");
            output::table(["STEP", "STATUS", "TRIES", "MS", "RECOVERY", "RESULT"], steps.iter().map(step_row));
        }
        words::next_steps(&run).inspect(|advice| output::note(format!("\n{advice}")));
        Ok(())
    }
}

fn print_run(run: &Object) {
    let error = run.object("error").map(|error| words::error(&error));
    let why = words::detail(run).filter(|_| error.is_none());
    let other_run = |field| run.optional(field).filter(|id| *id != run.text("id"));
    let above = |field, usual| (run.count(field) > usual).then(|| run.text(field));
    let value = |field| run.json(field).map(|json| json.replace('\r', ""));
    output::fields([
        ("Run", run.optional("id")),
        ("Workflow", Some(format!("{} ({})", run.text("workflow"), run.text("version")))),
        ("Environment", run.optional("environment").filter(|environment| environment == "test")),
        ("Workflow id", run.optional("workflowId")),
        ("Status", Some(run.text("status") + &why.map(|why| format!(", {why}")).unwrap_or_default())),
        ("Decision", run.optional("decision")),
        ("Origin", Some(format!("{} ({})", run.text("origin"), run.text("originRef")))),
        ("Parent", run.optional("parentRunId")),
        ("Attempt", above("attempt", 1)),
        ("Cron", run.optional("cron")),
        ("First run", other_run("firstRunId")),
        ("Original run", other_run("originalRunId")),
        ("Previous run", run.optional("previousRunId")),
        ("Next run", run.optional("nextRunId")),
        ("Reset as", run.optional("resetRunId")),
        ("Re-run as", run.optional("rerunRunId")),
        ("Started", run.optional("startedAt")),
        ("Scheduled", run.optional("scheduledAt")),
        ("Finished", run.optional("finishedAt")),
        ("Timing", run.object("timing").as_ref().map(timing)),
        ("Restarts", above("restarts", 0)),
        ("Failed undos", above("failedUndos", 0)),
        ("In doubt", words::unknown_effects(run)),
        ("Restored", run.is_true("needsRelease").then(|| "not released yet".to_owned())),
        ("Unread", run.optional("unreadSignals").map(|_| words::counted(run.count("unreadSignals"), "signal"))),
        ("Memo", value("memo")),
        ("Output", value("output")),
        ("Error", error),
    ]);
}

fn timing(timing: &Object) -> String {
    let [in_line, steps, waits, startup] =
        ["inLineMs", "stepsMs", "waitsMs", "startupMs"].map(|field| timing.text(field));
    format!(
        "{in_line} ms in line, then {steps} ms in steps, {waits} ms in waits and {startup} ms of startup or downtime"
    )
}

fn step_row(step: &Object) -> [String; 6] {
    let result = [
        step.optional("approvalId").filter(|_| step.text("status") == "waiting").map(|id| format!("approval {id}")),
        step.optional("childRunId").map(|id| format!("run {id}")),
        step.optional("nextTryAt").or(step.optional("sleepingUntil")).map(|due| format!("until {due}")),
        words::error_message(step),
        step.is_true("pinned").then(|| "pinned".to_owned()),
        step.json("output").map(str::to_owned),
    ];
    let name = match step.count("occurrence") {
        0 | 1 => words::step(step, "name"),
        occurrence => format!("{} #{occurrence}", words::step(step, "name")),
    };
    let [status, tries, millis, recovery] =
        ["status", "attempts", "durationMs", "recovery"].map(|field| step.text(field));
    [name, status, tries, millis, recovery, result.into_iter().flatten().collect::<Vec<_>>().join(": ")]
}
