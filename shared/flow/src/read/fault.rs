//! Errors in a flow's file, and their positions.

use stepwell_model::bundle::{Problem, SourceLocation};

/// An error in a flow's file.
pub(super) struct Fault {
    /// The byte offset in the file.
    pub at: usize,
    pub message: String,
}

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: stepwell_model::shorten(message.into(), 1000) }
    }
}

/// Returns the end of an error message about a word that is not in `known`. It names the closest known word, or else
/// lists the known words.
pub(super) fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let normalize =
        |word: &str| word.chars().take(64).filter(|c| !"-_ ".contains(*c)).collect::<String>().to_lowercase();
    let unknown = normalize(unknown);
    let known = Vec::from_iter(known);
    let scored = known.iter().map(|word| (strsim::damerau_levenshtein(&unknown, &normalize(word)), word));
    match scored.min().filter(|(distance, word)| *distance <= word.len().div_ceil(3)) {
        Some((_, word)) => format!("; did you mean `{word}`?"),
        None if known.is_empty() => String::new(),
        None => format!("; there is `{}`", known[..known.len().min(40)].join("`, `")),
    }
}

pub(super) struct File<'a> {
    pub path: &'a str,
    pub text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> File<'a> {
    pub fn new(path: &'a str, text: &'a str) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts }
    }

    pub fn location(&self, at: usize) -> SourceLocation {
        let at = self.text.floor_char_boundary(at);
        let line = self.line_starts.partition_point(|start| *start <= at);
        SourceLocation {
            line: line as u32,
            column: self.text[self.line_starts[line - 1]..at].chars().count() as u32 + 1,
        }
    }

    pub fn problem(&self, Fault { at, message }: Fault) -> Problem {
        let location = self.location(at);
        let text = self.text.lines().nth(location.line as usize - 1).map(str::to_owned);
        Problem { text, ..Problem::new(self.path, Some(location), message) }
    }
}

/// Maps offsets in a scalar's value to offsets in the file, where quotes and indentation come between the lines. It
/// holds both offsets for the start of each line.
pub(super) struct ScalarOffsets(Vec<(usize, usize)>);

impl ScalarOffsets {
    pub fn new(file: &File, span: &std::ops::Range<usize>, value: &str) -> Self {
        let mut from = span.start;
        let mut offset = 0;
        // Once a line is not found in the file, all later lines map to the position where the search stopped.
        let mut is_lost = false;
        let mut line_starts = Vec::new();
        for line in value.split('\n') {
            let found = if is_lost { None } else { file.text.get(from..span.end).and_then(|rest| rest.find(line)) };
            line_starts.push((offset, from + found.unwrap_or(0)));
            match found {
                Some(distance) => from += distance + line.len(),
                None => is_lost = true,
            }
            offset += line.len() + 1;
        }
        Self(line_starts)
    }

    /// Returns the offset in the file of the byte at `offset` in the value.
    pub fn at(&self, offset: usize) -> usize {
        let (line_offset, at) = self.0[self.0.partition_point(|(start, _)| *start <= offset) - 1];
        at + offset - line_offset
    }
}
