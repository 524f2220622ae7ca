//! The rules for each kind of name.

/// Checks a workflow name, which goes into URL paths and NATS subjects without escaping.
pub fn check_workflow_name(name: &str) -> Result<(), String> {
    check_dotted("a workflow name", name, "-_")
}

pub(crate) fn check_schedule_name(name: &str) -> Result<(), String> {
    check_dotted("a schedule's name", name, "-_")
}

/// Checks an organization's name, which is one token of a NATS subject and part of a stream's name.
pub fn check_organization_name(name: &str) -> Result<(), String> {
    check_token("an organization name", name)
}

/// Checks a pool's name, which is one token of a NATS subject and part of a stream's name.
pub fn check_pool_name(name: &str) -> Result<(), String> {
    check_token("a pool's name", name)
}

fn check_token(what: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=48).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!("{name:?} is not {what}: use 1 to 48 of a-z, 0-9 and -"))
}

/// Checks an event name, which forms the end of a NATS subject.
pub fn check_event_name(name: &str) -> Result<(), String> {
    check_dotted("an event name", name, "-_/:")
}

pub fn check_queue_name(name: &str) -> Result<(), String> {
    check_dotted("a queue's name", name, "-_")
}

pub fn check_secret_name(name: &str) -> Result<(), String> {
    check_dotted("a secret's name", name, "-_")
}

pub fn check_workflow_id(id: &str) -> Result<(), String> {
    check_length("a workflow id", id, 1000)
}

pub fn check_step_name(name: &str) -> Result<(), String> {
    check_length("a step's name", name, 256)
}

/// Checks the name of a signal, a query or an update. A signal has the name of the step that waits for it, so the rule
/// is the same as for steps.
pub fn check_signal_name(name: &str) -> Result<(), String> {
    check_length("the name of a signal, query or update", name, 256)
}

pub fn check_length(what: &str, text: &str, bytes_max: usize) -> Result<(), String> {
    if (1..=bytes_max).contains(&text.len()) {
        return Ok(());
    }
    Err(format!("{what} must have 1 to {bytes_max} bytes, not {}", text.len()))
}

fn check_dotted(what: &str, name: &str, punctuation: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    if name.len() <= 128 && name.split('.').all(|part| !part.is_empty() && part.chars().all(allowed)) {
        return Ok(());
    }
    let name = crate::shorten(name.to_owned(), 140);
    Err(format!("{name:?} is not {what}: use 1 to 128 of A-Z, a-z, 0-9, {punctuation:?} and dots between them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_the_meaning_of_a_subject() {
        for name in ["", "a b", "a.*", "a.>", "a..b", ".a", "a.", "a\r\nPUB", "é", &"x".repeat(129)] {
            assert!(check_workflow_name(name).is_err() && check_event_name(name).is_err(), "{name:?}");
        }
        assert_eq!(check_workflow_name("orders.send-mail_2"), Ok(()));
        assert_eq!(check_event_name("app/user:created.v2"), Ok(()));
        assert!(check_workflow_name("a/b").is_err());
    }
}
