//! What is wrong with a flow, and where.

use stepwell_model::bundle::{Place, Problem};

pub(super) struct Fault {
    /// In bytes of the file.
    pub at: usize,
    pub message: String,
}

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: stepwell_model::shorten(message.into(), 1000) }
    }
}

/// The end of a message about a word that is not among `known`.
pub(super) fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let plain = |word: &str| word.chars().take(64).filter(|c| !"-_ ".contains(*c)).collect::<String>().to_lowercase();
    let (given, known) = (plain(given), Vec::from_iter(known));
    let scored = known.iter().map(|word| (strsim::damerau_levenshtein(&given, &plain(word)), word));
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

    pub fn place(&self, at: usize) -> Place {
        let at = self.text.floor_char_boundary(at);
        let line = self.line_starts.partition_point(|start| *start <= at);
        Place { line: line as u32, column: self.text[self.line_starts[line - 1]..at].chars().count() as u32 + 1 }
    }

    pub fn problem(&self, Fault { at, message }: Fault) -> Problem {
        let place = self.place(at);
        let text = self.text.lines().nth(place.line as usize - 1).map(str::to_owned);
        Problem { text, ..Problem::new(self.path, Some(place), message) }
    }
}

/// Where the parts of a scalar's value are in the file. Quotes and indentation come between them.
pub(super) struct Whereabouts(Vec<(usize, usize)>);

impl Whereabouts {
    pub fn new(file: &File, span: &std::ops::Range<usize>, value: &str) -> Self {
        let (mut from, mut offset, mut is_lost) = (span.start, 0, false);
        let places = value.split('\n').map(|line| {
            let found = file.text.get(from..span.end).filter(|_| !is_lost).and_then(|rest| rest.find(line));
            let place = (offset, from + found.unwrap_or(0));
            (from, offset, is_lost) =
                (place.1 + found.map_or(0, |_| line.len()), offset + line.len() + 1, found.is_none());
            place
        });
        Self(places.collect())
    }

    /// Of the byte `offset` of the value.
    pub fn at(&self, offset: usize) -> usize {
        let (line_offset, at) = self.0[self.0.partition_point(|(start, _)| *start <= offset) - 1];
        at + offset - line_offset
    }
}
