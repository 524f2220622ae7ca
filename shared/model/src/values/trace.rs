//! W3C trace context.

use serde::{Deserialize, Serialize};

use crate::{AttemptId, Digest, RunId};

/// The span under which a run was started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    id: (u64, u64),
    pub parent: SpanId,
    pub sampled: bool,
}

/// A span's id. It is derived from the run or the attempt, so that an executor and the recorder compute the same id
/// without communicating.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanId(u64);

impl Trace {
    /// Parses a `traceparent` header. An invalid header is ignored, as the standard requires.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let mut field = |length: usize| {
            let text = fields.next().filter(|text| text.len() == length)?;
            if !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                return None;
            }
            u128::from_str_radix(text, 16).ok()
        };
        let version = field(2)?;
        let id = field(32)?;
        let parent = field(16)?;
        let flags = field(2)?;
        let valid = version != 0xff && id != 0 && parent != 0 && (version > 0 || fields.next().is_none());
        valid.then_some(Self {
            id: ((id >> 64) as u64, id as u64),
            parent: SpanId(parent as u64),
            sampled: flags & 1 == 1,
        })
    }

    pub fn id(&self) -> String {
        format!("{:016x}{:016x}", self.id.0, self.id.1)
    }

    pub fn header(&self, span: SpanId) -> String {
        format!("00-{}-{span}-{:02x}", self.id(), u8::from(self.sampled))
    }
}

impl SpanId {
    pub fn of_run(run: RunId) -> Self {
        Self::derive(run, &[])
    }

    pub fn of_attempt(run: RunId, AttemptId { step, attempt }: &AttemptId) -> Self {
        Self::derive(
            run,
            &[step.name.as_bytes(), &[step.undo.into()], &step.occurrence.to_le_bytes(), &attempt.to_le_bytes()],
        )
    }

    fn derive(run: RunId, parts: &[&[u8]]) -> Self {
        Self(u128::from_le_bytes(*Digest::from(run).derive(parts).as_bytes()) as u64 | 1)
    }
}

impl std::fmt::Display for SpanId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_header_is_accepted() {
        let (id, span) = ("0123456789abcdef00000000000000a1", "00f0000000000007");
        let header = format!("00-{id}-{span}-01");
        assert_eq!(Trace::parse(&header).map(|trace| trace.header(trace.parent)), Some(header));
        assert_eq!(Trace::parse(&format!("01-{id}-{span}-02-more")).map(|trace| trace.sampled), Some(false));
        let zeros = "0".repeat(32);
        for faulty in [
            format!("ff-{id}-{span}-01"),
            format!("00-{zeros}-{span}-01"),
            format!("00-{id}-{span}-01-"),
            format!("00-{id}-{span}-+1"),
            String::new(),
        ] {
            assert_eq!(Trace::parse(&faulty), None, "{faulty}");
        }
    }
}
