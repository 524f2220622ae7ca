//! `stepwell show`

use clap::Args;
use stepwell_model::{RunId, StepKind};
use stepwell_views::lists::Steps;
use stepwell_views::{RunView, StepStatus, StepView, Timing};

use crate::arguments::RunName;
use crate::client::Connection;
use crate::describe;
use crate::output::{self, optional, or_blank};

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
        let path = ["runs", &run.id.to_string(), "steps"];
        if json {
            let mut pages = client.pages::<Steps>(&path, &[]);
            let mut steps = Vec::new();
            while let Some(page) = pages.next().await? {
                steps.extend(page.raw_items("steps")?);
            }
            output::json(&run.json_with("steps", &steps)?);
            return Ok(());
        }
        let steps = client.get_all::<Steps>(&path, &[]).await?;
        print_run(&run);
        if !steps.is_empty() {
            output::data("");
            output::table(["STEP", "STATUS", "TRIES", "MS", "RECOVERY", "RESULT"], steps.iter().map(step_row));
        }
        if let Some(advice) = describe::next_steps(&run) {
            output::note(format!("\n{advice}"));
        }
        Ok(())
    }
}

fn print_run(run: &RunView) {
    let status = match describe::detail(run) {
        Some(detail) if run.error.is_none() => format!("{}, {detail}", run.status),
        _ => run.status.to_string(),
    };
    let other_run = |id: RunId| (id != run.id).then(|| id.to_string());
    let memo = run.memo.as_ref().map(|memo| serde_json::to_string(memo).expect("it was read from JSON"));
    let without_returns = |json: String| json.replace('\r', "");
    output::fields([
        ("Run", Some(run.id.to_string())),
        ("Workflow", Some(format!("{} ({})", run.workflow, run.version))),
        ("Environment", (run.environment == "test").then(|| run.environment.to_string())),
        ("Workflow id", optional(&run.workflow_id)),
        ("Status", Some(status)),
        ("Decision", optional(&run.decision)),
        ("Origin", Some(format!("{} ({})", run.origin, run.origin_ref))),
        ("Parent", optional(&run.parent_run_id)),
        ("Attempt", (run.attempt > 1).then(|| run.attempt.to_string())),
        ("Cron", optional(&run.cron)),
        ("First run", other_run(run.first_run_id)),
        ("Original run", other_run(run.original_run_id)),
        ("Previous run", optional(&run.previous_run_id)),
        ("Next run", optional(&run.next_run_id)),
        ("Reset as", optional(&run.reset_run_id)),
        ("Re-run as", optional(&run.rerun_run_id)),
        ("Started", Some(run.started_at.to_string())),
        ("Scheduled", optional(&run.scheduled_at)),
        ("Finished", optional(&run.finished_at)),
        ("Timing", Some(timing(&run.timing))),
        ("Restarts", (run.restarts > 0).then(|| run.restarts.to_string())),
        ("Failed undos", optional(&run.failed_undos)),
        ("In doubt", run.unknown_effects.as_deref().map(describe::unknown_effects)),
        ("Restored", (run.needs_release == Some(true)).then(|| "not released yet".to_owned())),
        ("Unread", run.unread_signals.map(|count| describe::counted(count.into(), "signal"))),
        ("Memo", memo.map(without_returns)),
        ("Output", optional(&run.output).map(without_returns)),
        ("Error", run.error.as_ref().map(describe::error)),
    ]);
}

fn timing(Timing { in_line_ms, steps_ms, waits_ms, startup_ms }: &Timing) -> String {
    format!(
        "{in_line_ms} ms in line, then {steps_ms} ms in steps, {waits_ms} ms in waits and {startup_ms} ms of startup \
         or downtime"
    )
}

fn step_row(step: &StepView) -> [String; 6] {
    let result = [
        step.approval_id.as_ref().filter(|_| step.status == StepStatus::Waiting).map(|id| format!("approval {id}")),
        step.child_run_id.map(|id| format!("run {id}")),
        step.next_try_at.or(step.sleeping_until).map(|due| format!("until {due}")),
        step.error.as_ref().map(describe::error_message),
        (step.pinned == Some(true)).then(|| "pinned".to_owned()),
        optional(&step.output),
    ];
    let result = result.into_iter().flatten().collect::<Vec<_>>().join(": ");
    let mut name = describe::step(&step.name, step.kind == StepKind::Undo);
    if step.occurrence > 1 {
        name += &format!(" #{}", step.occurrence);
    }
    [
        name,
        step.status.to_string(),
        step.attempts.to_string(),
        or_blank(&step.duration_ms),
        or_blank(&step.recovery),
        result,
    ]
}
