//! Follows a newly started run to the end of its chain.

mod progress;

use anyhow::{Context as _, bail};
use clap::Args;
use stepwell_model::{RunId, Status};
use stepwell_views::RunView;

use crate::client::{ApiResponse, Client, Event, RunStream, with_retries};
use crate::{describe, output};
use progress::Progress;

#[derive(Args, Default)]
pub struct FollowOptions {
    /// Print the run's id, and do not wait for the run to end
    #[arg(long)]
    no_wait: bool,
}

impl FollowOptions {
    /// Says which run was started or joined, and follows it. `run` is the response to a start, a rerun or a reset.
    pub async fn show(&self, client: &Client, run: &ApiResponse<RunView<'_>>, json: bool) -> anyhow::Result<()> {
        let id = run.id;
        let workflow = &run.workflow;
        if run.created != Some(true) {
            output::note(format!("Joined the existing run {id} of {workflow}; no new one was started"));
        } else if !json && !self.no_wait {
            output::note(format!("Run {id} of {workflow}"));
        }
        self.follow(client, run, json).await
    }

    /// Follows a run without announcing it. Returns an error if the chain ends with any status but `completed`.
    pub async fn follow(&self, client: &Client, run: &ApiResponse<RunView<'_>>, json: bool) -> anyhow::Result<()> {
        if self.no_wait {
            output::json_or_text(&run.json, json, run.id.to_string());
            return Ok(());
        }
        let mut progress = Progress::new(client);
        let show = async |event| if json { Ok(()) } else { progress.show(event).await };
        report_outcome(&chain(client, run.id, show).await?, json)
    }
}

/// Passes each event of a run to `show`, and returns the run when it has ended.
pub async fn run(
    client: &Client,
    id: RunId,
    mut show: impl AsyncFnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<ApiResponse<RunView<'static>>> {
    let id = id.to_string();
    let mut stream = RunStream::new(client, &id);
    let follow = async {
        loop {
            match stream.next().await? {
                Event::Ended(run) => return anyhow::Ok(*run),
                event => show(event).await?,
            }
        }
    };
    follow.await.with_context(|| format!("run {id} carries on (see `stepwell show {id}`), but cannot be followed"))
}

/// Works like [`run`], but also follows continuations and retries. Each run except the last is passed to `show` as
/// [`Event::Ended`].
pub async fn chain(
    client: &Client,
    mut id: RunId,
    mut show: impl AsyncFnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<ApiResponse<RunView<'static>>> {
    loop {
        let ended = run(client, id, &mut show).await?;
        let Some(next) = successor(client, &ended).await? else { return Ok(ended) };
        show(Event::Ended(Box::new(ended))).await?;
        id = next;
    }
}

/// Returns the run that continues or retries the same work. The next tick of a cron does not count.
async fn successor(client: &Client, run: &RunView<'_>) -> anyhow::Result<Option<RunId>> {
    let Some(next) = run.next_run_id else { return Ok(None) };
    let is_same_work = run.status == Status::ContinuedAsNew
        || with_retries(async || client.run(&next.to_string()).await).await?.attempt > run.attempt;
    Ok(is_same_work.then_some(next))
}

/// Prints how a run ended, and returns an error unless the run completed.
fn report_outcome(run: &ApiResponse<RunView>, json: bool) -> anyhow::Result<()> {
    let completed = run.status == Status::Completed;
    if json {
        output::json(&run.json);
    } else {
        if completed {
            output::note(format!("Run completed in {} ms", output::or_blank(&run.duration_ms)));
            output::json(run.output.as_ref().map_or("null", |output| output.get()));
        }
        if let Some(next) = run.next_run_id
            && run.cron.is_some()
        {
            output::note(format!("Its next tick is run {next}. To end the cron: stepwell cancel {next}"));
        }
    }
    if !completed {
        let cause = run.error.as_ref().map(|error| format!(": {}", describe::error(error))).unwrap_or_default();
        let advice = describe::next_steps(run).map(|advice| format!("\n{advice}")).unwrap_or_default();
        bail!("the run {}{cause}\nSee: stepwell show {}{advice}", describe::ending(run), run.id);
    }
    Ok(())
}
