//! Prints a line for each thing that a run does, as it happens.

use std::collections::HashSet;

use stepwell_model::WaitingOn;
use stepwell_views::{TimelineEvent, waiting};

use crate::client::{Client, Event, with_retries};
use crate::describe;
use crate::output::{self, one_line, or_blank};

pub struct Progress<'a> {
    client: &'a Client,
    /// The most recently printed reason why the whole run is blocked.
    blocked_reason: Option<String>,
    /// Whether a step has requested an approval since the open approvals were last listed.
    has_new_approval: bool,
    shown_approvals: HashSet<String>,
}

impl<'a> Progress<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, blocked_reason: None, has_new_approval: false, shown_approvals: HashSet::new() }
    }

    pub async fn show(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Timeline(event) => {
                if event.waiting_on == Some(WaitingOn::Person.into()) {
                    self.has_new_approval = true;
                }
                if let Some((mark, text)) = line(&event).as_ref().and_then(|line| line.split_once(' ')) {
                    output::marked(&format!("  {mark}"), one_line(text));
                }
            }
            Event::Open(run) => {
                let blocked_reason = describe::blocked_reason(&run);
                if blocked_reason != self.blocked_reason {
                    if let Some(reason) = &blocked_reason {
                        output::note(format!("  … {reason}"));
                    }
                    self.blocked_reason = blocked_reason;
                }
                if std::mem::take(&mut self.has_new_approval) {
                    self.show_approvals(&run.id.to_string()).await?;
                }
            }
            Event::Ended(run) => {
                let ending = describe::ending(&run);
                let next = or_blank(&run.next_run_id);
                output::note(match run.error.as_ref().map(describe::error_message) {
                    Some(reason) => {
                        format!("Attempt {} {ending}: {}; the next is run {next}", run.attempt, one_line(&reason))
                    }
                    None => format!("Continued as run {next}"),
                });
            }
            Event::Log(_) => {}
        }
        Ok(())
    }

    async fn show_approvals(&mut self, run: &str) -> anyhow::Result<()> {
        for approval in with_retries(async || self.client.open_approvals(run).await).await? {
            let id = &approval.id;
            if self.shown_approvals.insert(id.clone()) {
                output::note(format!("  ? {}\n    stepwell approve {id}   (or reject)", describe::question(&approval)));
            }
        }
        Ok(())
    }
}

/// Returns the line for an event, which starts with a mark and a space, or `None` if the event is not shown.
fn line(event: &TimelineEvent) -> Option<String> {
    let step = describe::source_step(&event.source).unwrap_or_default();
    let error = || event.error.as_ref().map(describe::error_message).unwrap_or_default();
    Some(match &*event.r#type {
        "stepStarted" => format!("… {step}"),
        "stepSleeping" | "stepWaiting" => {
            format!("… {step}: {}", waiting::step_wait(event.waiting_on.as_ref()?, event.until))
        }
        "stepRetrying" => {
            format!(
                "! {step}: try {} failed: {}; next at {}",
                or_blank(&event.source.attempt),
                error(),
                or_blank(&event.until)
            )
        }
        "stepCompleted" => format!("✓ {step} ({} ms)", or_blank(&event.duration_ms)),
        "stepKept" => format!("✓ {step} (kept)"),
        "stepFailed" => format!("✗ {step}: {}", error()),
        "childAwaited" => format!("… {step}: the child is run {}", or_blank(&event.run_id)),
        "approvalDecided" => format!("· {step}: {}", or_blank(&event.decision)),
        "signalReceived" => format!("· got the signal {}", or_blank(&event.name)),
        "updateAccepted" => format!("· took the update {}", or_blank(&event.name)),
        "resumed" => "· resumed".to_owned(),
        "cancelRequested" => format!("! {}", error()),
        "undoing" => "! undoing its steps".to_owned(),
        "restarted" => "! its executor stopped; another carries on".to_owned(),
        _ => return None,
    })
}
