//! Journal generations, which show whether a journal continues from what the store has recorded.

use async_nats::HeaderMap;
use stepwell_model::Position;

const HEADER: &str = "Stepwell-Lineage";

/// Identifies a generation of the journal. Every record carries this value in a header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GenerationOrigin {
    /// The position of the generation's first record.
    pub start: Position,
    /// The position of the state from which the generation started.
    pub after: Position,
}

/// Whether the journal continues from the store's checkpoint.
#[derive(Debug, PartialEq)]
pub enum JournalContinuity {
    /// The journal continues with the records after `read`. It currently ends at `end`.
    Continues { origin: GenerationOrigin, read: Position, end: Position },
    /// The journal does not continue from the checkpoint, so a scheduler must start this new generation.
    Lost(GenerationOrigin),
}

impl GenerationOrigin {
    const FIRST: Self =
        Self { start: Position { generation: 0, sequence: 1 }, after: Position { generation: 0, sequence: 0 } };

    pub(super) fn write_header(self, headers: &mut HeaderMap) {
        let Self { start, after } = self;
        headers
            .insert(HEADER, format!("{} {} {} {}", start.generation, start.sequence, after.generation, after.sequence));
    }

    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut numbers = headers.get(HEADER)?.as_str().split(' ');
        let mut position =
            || Some(Position { generation: numbers.next()?.parse().ok()?, sequence: numbers.next()?.parse().ok()? });
        Some(Self { start: position()?, after: position()? })
    }
}

impl JournalContinuity {
    /// Compares the store's checkpoint with `last`, the generation origin and sequence of the journal's last record.
    pub(super) fn of(recorded: Position, last: Option<(GenerationOrigin, u64)>) -> anyhow::Result<Self> {
        let (origin, sequence) = last.unwrap_or((GenerationOrigin::FIRST, 0));
        let end = Position { sequence, ..origin.start };
        if origin.after == recorded {
            let read = Position { sequence: origin.start.sequence - 1, ..origin.start };
            Ok(Self::Continues { origin, read, end })
        } else if recorded > end || recorded.is_restored() {
            let start = Position { generation: recorded.generation.max(end.generation) + 1, sequence: sequence + 1 };
            Ok(Self::Lost(GenerationOrigin { start, after: recorded }))
        } else if recorded >= origin.start {
            Ok(Self::Continues { origin, read: recorded, end })
        } else {
            anyhow::bail!(
                "the journal in NATS belongs to another store, or to a later state of this one; check the store's URL"
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_a_reader_continues() {
        let at = |generation, sequence| Position { generation, sequence };
        let (first, second) = (GenerationOrigin::FIRST, GenerationOrigin { start: at(1, 4), after: at(0, 9) });
        let continues = |origin, read, end| Some(JournalContinuity::Continues { origin, read, end });
        let lost = |start, after| Some(JournalContinuity::Lost(GenerationOrigin { start, after }));
        for (case, recorded, last, expected) in [
            ("new", at(0, 0), None, continues(first, at(0, 0), at(0, 0))),
            ("nothing recorded", at(0, 0), Some((first, 5)), continues(first, at(0, 0), at(0, 5))),
            ("behind", at(0, 3), Some((first, 5)), continues(first, at(0, 3), at(0, 5))),
            ("caught up", at(0, 5), Some((first, 5)), continues(first, at(0, 5), at(0, 5))),
            ("wiped", at(0, 9), None, lost(at(1, 1), at(0, 9))),
            ("shortened", at(0, 9), Some((first, 3)), lost(at(1, 4), at(0, 9))),
            ("rebuilt", at(0, 9), Some((second, 20)), continues(second, at(1, 3), at(1, 20))),
            ("going on", at(1, 7), Some((second, 20)), continues(second, at(1, 7), at(1, 20))),
            ("wiped again", at(1, 7), None, lost(at(2, 1), at(1, 7))),
            ("restored", at(1, 0), None, lost(at(2, 1), at(1, 0))),
            ("restored under an old journal", at(1, 0), Some((second, 20)), lost(at(2, 21), at(1, 0))),
            ("an empty store", at(0, 0), Some((second, 20)), None),
        ] {
            assert_eq!(JournalContinuity::of(recorded, last).ok(), expected, "{case}");
        }
    }
}
