//! Following a run that was just started, to the end of its chain.

mod progress;

use anyhow::{Context as _, bail};
use clap::Args;

use crate::client::{Client, Event, Object, RunStream, patiently};
use crate::{output, words};
use progress::Progress;

#[derive(Args, Default)]
pub struct Following {
    /// Print the run's id, and do not wait for its end
    #[arg(long)]
    no_wait: bool,
}

impl Following {
    /// `answer` is that of a start, a rerun or a reset. Any end but `completed` is an error.
    pub async fn show(&self, client: &Client, answer: &str, json: bool) -> anyhow::Result<()> {
        let run = Object::parse(answer)?;
        let (id, workflow) = (run.text("id"), run.text("workflow"));
        if !run.is_true("created") {
            output::note(format!("Joined the existing run {id} of {workflow}; no new one was started"));
        } else if !json && !self.no_wait {
            output::note(format!("Run {id} of {workflow}"));
        }
        self.follow(client, answer, json).await
    }

    /// With no word on how it began.
    pub async fn follow(&self, client: &Client, answer: &str, json: bool) -> anyhow::Result<()> {
        let id = Object::parse(answer)?.text("id");
        if self.no_wait {
            output::answer(answer, json, id);
            return Ok(());
        }
        let mut progress = Progress::new(client);
        let show = async |event| if json { Ok(()) } else { progress.show(event).await };
        conclude(&chain(client, id, show).await?, json)
    }
}

/// Shows a run's events, and gives the run at its end.
pub async fn run(
    client: &Client,
    id: &str,
    mut show: impl AsyncFnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<Object> {
    let mut stream = RunStream::new(client, id);
    let follow = async {
        loop {
            match stream.next().await? {
                Event::Ended(run) => return anyhow::Ok(run),
                event => show(event).await?,
            }
        }
    };
    follow.await.with_context(|| format!("run {id} carries on (see `stepwell show {id}`), but cannot be followed"))
}

/// As [`run`], on through continuations and retries. Each run but the last is shown as [`Event::Ended`].
pub async fn chain(
    client: &Client,
    mut id: String,
    mut show: impl AsyncFnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<Object> {
    loop {
        let ended = run(client, &id, &mut show).await?;
        let Some(next) = successor(client, &ended).await? else { return Ok(ended) };
        show(Event::Ended(ended)).await?;
        id = next;
    }
}

/// The run that carries on with the same work, which a cron's next tick does not.
async fn successor(client: &Client, run: &Object) -> anyhow::Result<Option<String>> {
    let Some(next) = run.optional("nextRunId") else { return Ok(None) };
    let carries_on = run.text("status") == "continued_as_new"
        || patiently(async || client.run(&next).await).await?.count("attempt") > run.count("attempt");
    Ok(carries_on.then_some(next))
}

fn conclude(run: &Object, json: bool) -> anyhow::Result<()> {
    let completed = run.text("status") == "completed";
    if json {
        output::json(&run.to_json());
    } else {
        if completed {
            output::note(format!("Run completed in {} ms", run.text("durationMs")));
            output::json(run.json("output").unwrap_or("null"));
        }
        if let Some(next) = run.optional("nextRunId").filter(|_| run.optional("cron").is_some()) {
            output::note(format!("Its next tick is run {next}. To end the cron: stepwell cancel {next}"));
        }
    }
    if !completed {
        let cause = run.object("error").map(|error| format!(": {}", words::error(&error))).unwrap_or_default();
        let advice = words::next_steps(run).map(|advice| format!("\n{advice}")).unwrap_or_default();
        bail!("the run {}{cause}\nSee: stepwell show {}{advice}", words::ending(run), run.text("id"));
    }
    Ok(())
}
