//! A line for each thing that a run does, as it happens.

use std::collections::HashSet;

use crate::client::{Client, Event, Object, patiently};
use crate::output::{self, one_line};
use crate::words;

pub struct Progress<'a> {
    client: &'a Client,
    /// The last reason that was shown for the whole run to wait.
    hindrance: Option<String>,
    /// A step has asked for an approval since the open ones were listed.
    has_asked: bool,
    shown_approvals: HashSet<String>,
}

impl<'a> Progress<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, hindrance: None, has_asked: false, shown_approvals: HashSet::new() }
    }

    pub async fn show(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Timeline(event) => {
                self.has_asked |= event.text("waitingOn") == "person";
                if let Some((mark, text)) = line(&event).as_ref().and_then(|line| line.split_once(' ')) {
                    output::marked(&format!("  {mark}"), one_line(text));
                }
            }
            Event::Open(run) => {
                let hindrance = words::hindrance(&run);
                if hindrance != self.hindrance {
                    hindrance.as_ref().inspect(|why| output::note(format!("  … {why}")));
                    self.hindrance = hindrance;
                }
                if std::mem::take(&mut self.has_asked) {
                    self.show_approvals(&run.text("id")).await?;
                }
            }
            Event::Ended(run) => {
                let (ending, next) = (words::ending(&run), run.text("nextRunId"));
                output::note(match words::error_message(&run) {
                    Some(why) => {
                        format!("Attempt {} {ending}: {}; the next is run {next}", run.text("attempt"), one_line(&why))
                    }
                    None => format!("Continued as run {next}"),
                });
            }
            Event::Log(_) => {}
        }
        Ok(())
    }

    async fn show_approvals(&mut self, run: &str) -> anyhow::Result<()> {
        for approval in patiently(async || self.client.open_approvals(run).await).await? {
            let id = approval.text("id");
            if self.shown_approvals.insert(id.clone()) {
                output::note(format!("  ? {}\n    stepwell approve {id}   (or reject)", words::question(&approval)));
            }
        }
        Ok(())
    }
}

fn line(event: &Object) -> Option<String> {
    let step = words::step(event, "step");
    let error = || words::error_message(event).unwrap_or_default();
    Some(match event.text("type").as_str() {
        "stepStarted" => format!("… {step}"),
        "stepSleeping" | "stepWaiting" => {
            format!("… {step}: {}", words::wait(&event.text("waitingOn"), event.optional("until")))
        }
        "stepRetrying" => {
            format!("! {step}: try {} failed: {}; next at {}", event.text("attempt"), error(), event.text("until"))
        }
        "stepCompleted" => format!("✓ {step} ({} ms)", event.text("durationMs")),
        "stepKept" => format!("✓ {step} (kept)"),
        "stepFailed" => format!("✗ {step}: {}", error()),
        "childAwaited" => format!("… {step}: the child is run {}", event.text("runId")),
        "approvalDecided" => format!("· {step}: {}", event.text("decision")),
        "signalReceived" => format!("· got the signal {}", event.text("name")),
        "updateAccepted" => format!("· took the update {}", event.text("name")),
        "resumed" => "· resumed".to_owned(),
        "cancelRequested" => format!("! {}", error()),
        "undoing" => "! undoing its steps".to_owned(),
        "restarted" => "! its executor stopped; another carries on".to_owned(),
        _ => return None,
    })
}
