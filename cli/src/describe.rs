//! Describes runs, errors and approvals in text for people to read.

use stepwell_model::{Status, StepKind, WaitingFor, WaitingOn};
use stepwell_views::approvals::ApprovalView;
use stepwell_views::{CauseView, CausesView, ErrorView, RunView, Source, UnknownEffect};

use crate::output::{one_line, or_blank};

/// Says why a run waits, or how it ended.
pub fn detail(run: &RunView) -> Option<String> {
    if let Some(error) = &run.error {
        return Some(error_message(error));
    }
    if run.status == Status::ContinuedAsNew {
        return Some(format!("goes on as run {}", or_blank(&run.next_run_id)));
    }
    match (run.duration_ms, &run.decision) {
        (Some(millis), Some(decision)) => Some(format!("{decision}, {millis} ms")),
        (Some(millis), None) => Some(format!("{millis} ms")),
        (None, _) => run.waiting_reason.as_deref().map(one_line),
    }
}

/// Returns the API's reason if the whole run is blocked, and `None` if only a step is waiting.
pub fn blocked_reason(run: &RunView) -> Option<String> {
    let is_blocked = run.status == Status::Paused || run.waiting_for.is_some();
    if is_blocked { run.waiting_reason.as_deref().map(one_line) } else { None }
}

/// Says what to do about a run that needs a person.
pub fn next_steps(run: &RunView) -> Option<String> {
    if run.next_run_id.is_some() || run.reset_run_id.is_some() {
        return None;
    }
    let id = run.id;
    Some(match run.status.known()? {
        Status::Paused => format!("To go on: stepwell resume {id}"),
        Status::Held if run.waiting_on == Some(WaitingOn::Release.into()) => format!(
            "Find out whether the original has carried this run on since the backup.\n\
             If so:  stepwell terminate {id}\n\
             If not: stepwell release {id}"
        ),
        Status::Held => format!("To decide: stepwell approve {id}   (or reject)"),
        Status::Failed | Status::TimedOut | Status::Terminated if run.unknown_effects.is_some() => format!(
            "Find out whether its change has taken effect.\n\
             If so:  stepwell reset {id} --step STEP --output JSON\n\
             If not: stepwell reset {id} --resend"
        ),
        Status::Failed | Status::TimedOut => {
            format!("To go on from there, on the latest code: stepwell reset {id} --version published")
        }
        _ if run.waiting_for == Some(WaitingFor::Paused.into()) => {
            format!("To go on: stepwell workflows resume {}", run.workflow)
        }
        _ => return None,
    })
}

/// Returns one line for each of the first few effects.
pub fn unknown_effects(effects: &[UnknownEffect]) -> String {
    const SHOWN_MAX: usize = 10;
    let line = |effect: &UnknownEffect| {
        let Some(name) = &effect.step else { return "changes that are not on record".to_owned() };
        let step = step(name, effect.kind == Some(StepKind::Undo.into()));
        match &effect.method {
            Some(method) => format!("{step}: {method} {}", or_blank(&effect.url)),
            None => format!("{step} ({})", or_blank(&effect.kind)),
        }
    };
    let mut lines: Vec<String> = effects.iter().take(SHOWN_MAX).map(|effect| one_line(&line(effect))).collect();
    if effects.len() > SHOWN_MAX {
        lines.push(format!("and {} more", effects.len() - SHOWN_MAX));
    }
    lines.join("\n")
}

/// Returns words that follow "the run", such as "was cancelled".
pub fn ending(run: &RunView) -> String {
    match run.status.known() {
        Some(Status::Cancelled | Status::Terminated) => format!("was {}", run.status),
        _ => run.status.to_string().replace('_', " "),
    }
}

pub fn error(error: &ErrorView) -> String {
    let stack = error.stack.as_deref().unwrap_or_default();
    let frames = stack.find("\n    at ").map_or("", |start| &stack[start..]);
    format!("{}: {} [{}]{frames}{}", error.name, error.message, error.code, cause_lines(&error.causes))
}

/// Returns the causes of an error, each starting on a new line.
fn cause_lines(causes: &CausesView) -> String {
    let mut text = String::new();
    for (label, cause) in labelled(causes) {
        let frames = cause.stack.as_ref().map(|frames| format!("\n{frames}")).unwrap_or_default();
        let name = cause.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        text += &format!("\n{label}: {name}{}{frames}{}", cause.message, cause_lines(&cause.causes));
    }
    text
}

fn labelled<'a>(causes: &'a CausesView<'a>) -> impl Iterator<Item = (String, &'a CauseView<'a>)> {
    let errors = causes.errors.iter().flatten().enumerate();
    let errors = errors.map(|(index, error)| (format!("Error {}", index + 1), error));
    errors.chain(causes.cause.as_deref().map(|cause| ("Caused by".to_owned(), cause)))
}

/// Returns an error's message, followed by the messages of its causes in brackets.
pub fn error_message(error: &ErrorView) -> String {
    message_with_causes(&error.message, &error.causes)
}

fn message_with_causes(message: &str, causes: &CausesView) -> String {
    let mut text = message.to_owned();
    for (label, cause) in labelled(causes) {
        text += &format!(" ({}: {})", label.to_lowercase(), message_with_causes(&cause.message, &cause.causes));
    }
    text
}

/// Returns a step's name, with "undo" in front if the step is an undo.
pub fn step(name: &str, is_undo: bool) -> String {
    if is_undo { format!("undo {name}") } else { name.to_owned() }
}

/// Names the step that a log line or a timeline event comes from.
pub fn source_step(source: &Source) -> Option<String> {
    Some(step(source.step.as_deref()?, source.undo == Some(true)))
}

/// Says what an approval asks.
pub fn question(approval: &ApprovalView) -> String {
    match &approval.message {
        Some(message) => one_line(&format!("{}: {message}", approval.name)),
        None => one_line(&approval.name),
    }
}

/// Returns a count with its noun, such as "1 run" or "2 runs".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
