//! Records each line of `console` output once, up to a limit.

use stepwell_ambient::HashSet;
use stepwell_model::{Failure, HistoryEventKind, Level, LogLine, Timestamp, shorten};

use crate::{Owner, RunContext};

const LINE_BYTES_MAX: usize = 8 * 1024;
const LINES_MAX: usize = 10_000;
const BYTES_MAX: usize = 2 * 1024 * 1024;
const REJECTION_PREFIX: &str = "Unhandled rejection: ";

#[derive(Default)]
pub(crate) struct LogBudget {
    lines: usize,
    bytes: usize,
    /// The number of recorded lines that the replay has yet to repeat. Code outside steps writes its lines again on
    /// replay, in the same order.
    pending_repeats: usize,
    /// The recorded rejections that belong to no attempt. A replay repeats only some of them, so they are not counted.
    rejections: HashSet<String>,
}

impl LogBudget {
    pub fn replay(&mut self, line: &LogLine) {
        self.spend(line);
        if line.source.is_none() && line.message.starts_with(REJECTION_PREFIX) {
            self.rejections.insert(line.message.clone());
        } else if line.source.is_none() {
            self.pending_repeats += 1;
        }
    }

    fn spend(&mut self, line: &LogLine) {
        self.lines += 1;
        self.bytes += line.message.len();
    }

    fn is_spent(&self) -> bool {
        self.lines >= LINES_MAX || self.bytes >= BYTES_MAX
    }
}

impl RunContext {
    pub(crate) fn log_rejection(&mut self, owner: Owner, reason: &Failure, now: Timestamp) {
        self.log(owner, Level::Error, format!("{REJECTION_PREFIX}{}", reason.explanation()), now);
    }

    pub(crate) fn log(&mut self, owner: Owner, level: Level, message: String, now: Timestamp) {
        let is_rejection = message.starts_with(REJECTION_PREFIX);
        if owner == Owner::Workflow && !is_rejection && self.logs.pending_repeats > 0 {
            self.logs.pending_repeats -= 1;
            return;
        }
        if self.logs.is_spent() {
            return;
        }
        let source = match owner {
            Owner::Workflow => None,
            Owner::Reader => return,
            Owner::Attempt(handle) => match self.attempts.get(handle) {
                Some(running) => Some(self.attempt_id(running)),
                // Work that a step did not await often fails after the step has ended.
                None if is_rejection => None,
                None => return,
            },
        };
        let line = LogLine { source, level, message: shorten(self.secrets.mask(message), LINE_BYTES_MAX) };
        if is_rejection && line.source.is_none() && !self.logs.rejections.insert(line.message.clone()) {
            return;
        }
        self.logs.spend(&line);
        self.record(HistoryEventKind::Log(line), now);
        if self.logs.is_spent() {
            let message = format!("a run keeps {LINES_MAX} lines or {BYTES_MAX} bytes of logs; the rest are dropped");
            self.record(HistoryEventKind::Log(LogLine { source: None, level: Level::Warn, message }), now);
        }
    }
}
