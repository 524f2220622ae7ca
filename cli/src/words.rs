//! Runs in plain words.

use crate::client::Object;
use crate::output::one_line;

/// Why a run waits, or how it ended.
pub fn detail(run: &Object) -> Option<String> {
    if let Some(message) = error_message(run) {
        return Some(message);
    } else if run.text("status") == "continued_as_new" {
        return Some(format!("goes on as run {}", run.text("nextRunId")));
    } else if let Some(millis) = run.optional("durationMs") {
        return Some(run.optional("decision").map_or(format!("{millis} ms"), |it| format!("{it}, {millis} ms")));
    }
    let in_step = || {
        let wait = run
            .object("task")
            .filter(|_| run.text("waitingOn") != "release")
            .as_ref()
            .map(|it| task(it, run.text("environment") == "test"))
            .or_else(|| Some(wait(&run.optional("waitingOn")?, run.optional("sleepingUntil"))))?;
        Some(format!("{} {wait}", one_line(&run.text("waitingStep"))))
    };
    let in_line = || (run.text("status") == "queued").then(|| "waits for a free executor".to_owned());
    match (run.is_true("cancelRequested"), hindrance(run).or_else(in_step).or_else(in_line)) {
        (true, Some(why)) => Some(format!("asked to cancel; {why}")),
        (true, None) => Some("asked to cancel".to_owned()),
        (false, why) => why,
    }
}

/// What to do about a run that needs a person.
pub fn next_steps(run: &Object) -> Option<String> {
    let id = run.text("id");
    Some(match run.text("status").as_str() {
        _ if run.optional("nextRunId").is_some() || run.optional("resetRunId").is_some() => return None,
        "held" if run.text("waitingOn") == "release" => format!(
            "Find out whether the original has carried this run on since the backup.\n\
             If so:  stepwell terminate {id}\n\
             If not: stepwell release {id}"
        ),
        "held" => format!("To decide: stepwell approve {id}   (or reject)"),
        "failed" | "timed_out" | "terminated" if run.json("unknownEffects").is_some() => format!(
            "Find out whether its change has taken effect.\n\
             If so:  stepwell reset {id} --step STEP --output JSON\n\
             If not: stepwell reset {id} --resend"
        ),
        "failed" | "timed_out" => {
            format!("To go on from there, on the latest code: stepwell reset {id} --version published")
        }
        _ => return None,
    })
}

/// One line for each of the first few.
pub fn unknown_effects(run: &Object) -> Option<String> {
    const SHOWN_MAX: usize = 10;
    let effects = run.list("unknownEffects");
    let line = |effect: &Object| match (effect.optional("step"), effect.optional("method")) {
        (None, _) => "changes that are not on record".to_owned(),
        (Some(_), None) => format!("{} ({})", step(effect, "step"), effect.text("kind")),
        (Some(_), Some(method)) => format!("{}: {method} {}", step(effect, "step"), effect.text("url")),
    };
    let mut lines: Vec<String> = effects.iter().take(SHOWN_MAX).map(|effect| one_line(&line(effect))).collect();
    if effects.len() > SHOWN_MAX {
        lines.push(format!("and {} more", effects.len() - SHOWN_MAX));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn task(task: &Object, is_test: bool) -> String {
    match (task.optional("worker"), task.text("queue")) {
        (Some(worker), _) => format!("is with the worker {}", one_line(&worker)),
        (None, queue) if task.is_true("queueHasWorker") => format!("waits its turn in the queue {queue}"),
        (None, queue) if is_test => {
            format!("waits in the queue {queue}, which no worker polls with the environment \"test\"")
        }
        (None, queue) => format!("waits in the queue {queue}, which no worker polls"),
    }
}

/// What keeps a whole run from executing, whatever its steps wait for.
pub fn hindrance(run: &Object) -> Option<String> {
    let at = run.text("scheduledAt");
    let key = run.optional("waitingKey").map(|key| format!(" for {key}")).unwrap_or_default();
    let (place, workflow, limit) =
        (format!("number {} in line", run.text("linePosition")), run.text("workflow"), run.text("waitingLimit"));
    Some(match run.text("waitingFor").as_str() {
        _ if run.text("status") == "paused" => "waits for `stepwell resume`".to_owned(),
        "paused" => "its workflow is paused, until `stepwell workflows resume`".to_owned(),
        "workflow" => format!("{place}: {workflow} allows {limit} at once{key}"),
        "organization" => format!("{place}: the organization allows {limit} at once"),
        "throttle" => format!("{place}: the starts of {workflow} are throttled{key}"),
        "delay" if run.count("attempt") > 1 => format!("attempt {} begins at {at}", run.text("attempt")),
        "delay" if run.optional("cron").is_some() => format!("waits for its cron tick at {at}"),
        "delay" => format!("its start is delayed until {at}"),
        _ => return None,
    })
}

/// What a step does whose `waitingOn` is `cause`.
pub fn wait(cause: &str, until: Option<String>) -> String {
    let (what, when) = match cause {
        "timer" => ("sleeps", "until"),
        "retry" => ("is tried again", "at"),
        "signal" => ("waits for a signal", "at most until"),
        "event" => ("waits for an event", "at most until"),
        "run" => ("waits for a child run", "at most until"),
        "task" => ("waits for a worker", "at most until"),
        "release" => return "waits for `stepwell release`, since the run was restored".to_owned(),
        "person" => ("waits for a person's approval", "at most until"),
        _ => ("waits", "at most until"),
    };
    until.map_or_else(|| what.to_owned(), |until| format!("{what} {when} {until}"))
}

/// Such as "was cancelled", to follow "the run".
pub fn ending(run: &Object) -> String {
    match run.text("status").as_str() {
        status @ ("cancelled" | "terminated") => format!("was {status}"),
        status => status.replace('_', " "),
    }
}

pub fn error(error: &Object) -> String {
    let stack = error.text("stack");
    let frames = stack.find("\n    at ").map_or("", |start| &stack[start..]);
    format!("{}: {} [{}]{frames}{}", error.text("name"), error.text("message"), error.text("code"), causes(error))
}

/// Each begins a line of its own.
fn causes(error: &Object) -> String {
    let mut text = String::new();
    for (label, cause) in labelled_causes(error) {
        let frames = cause.optional("stack").map(|frames| format!("\n{frames}")).unwrap_or_default();
        let name = cause.optional("name").map(|name| format!("{name}: ")).unwrap_or_default();
        text += &format!("\n{label}: {name}{}{frames}{}", cause.text("message"), causes(&cause));
    }
    text
}

fn labelled_causes(error: &Object) -> impl Iterator<Item = (String, Object)> {
    let errors = error.list("errors").into_iter().enumerate();
    let errors = errors.map(|(index, error)| (format!("Error {}", index + 1), error));
    errors.chain(error.object("cause").map(|cause| ("Caused by".to_owned(), cause)))
}

fn message_with_causes(error: &Object) -> String {
    let causes = labelled_causes(error)
        .map(|(label, cause)| format!(" ({}: {})", label.to_lowercase(), message_with_causes(&cause)));
    error.text("message") + &causes.collect::<String>()
}

/// The error's message of a step or of a timeline's event.
pub fn error_message(item: &Object) -> Option<String> {
    item.object("error").as_ref().map(message_with_causes)
}

/// The name of the step in `field`, told apart from that of its undo.
pub fn step(item: &Object, field: &str) -> String {
    let is_undo = item.is_true("undo") || item.text("kind") == "undo";
    format!("{}{}", if is_undo { "undo " } else { "" }, item.text(field))
}

/// What an approval asks.
pub fn question(approval: &Object) -> String {
    let message = approval.optional("message").map(|message| format!(": {message}")).unwrap_or_default();
    one_line(&(approval.text("name") + &message))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wait_has_its_words() {
        let sleeping = r#""status": "sleeping", "waitingStep": "s", "waitingOn""#;
        let delayed = r#""status": "queued", "waitingFor": "delay", "scheduledAt": "T""#;
        for (fields, words) in [
            (r#""status": "queued""#.to_owned(), "waits for a free executor"),
            (r#""status": "running", "waitingFor": "paused""#.to_owned(), "its workflow is paused"),
            (r#""status": "paused", "waitingOn": "timer""#.to_owned(), "waits for `stepwell resume`"),
            (r#""status": "running", "cancelRequested": true"#.to_owned(), "asked to cancel"),
            (
                r#""status": "queued", "workflow": "w", "waitingFor": "workflow", "waitingLimit": 5, "linePosition": 3"#.to_owned(),
                "number 3 in line: w allows 5 at once",
            ),
            (delayed.to_owned(), "its start is delayed until T"),
            (format!(r#"{delayed}, "cron": "* * * * *""#), "waits for its cron tick at T"),
            (format!(r#"{delayed}, "cron": "* * * * *", "attempt": 2"#), "attempt 2 begins at T"),
            (format!(r#"{sleeping}: "timer", "sleepingUntil": "T""#), "s sleeps until T"),
            (format!(r#"{sleeping}: "retry", "sleepingUntil": "T""#), "s is tried again at T"),
            (format!(r#"{sleeping}: "event", "sleepingUntil": "T""#), "s waits for an event at most until T"),
            (format!(r#"{sleeping}: "run""#), "s waits for a child run"),
        ] {
            let said = detail(&Object::parse(&format!("{{{fields}}}")).unwrap()).unwrap_or_default();
            assert!(said.starts_with(words), "{fields}: {said}");
        }
    }
}
