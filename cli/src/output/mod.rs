//! Writing to a terminal: data to standard output, everything else to standard error.
//!
//! Only a terminal gets colour, and not if `NO_COLOR` is set.

mod table;

use std::io::Write;

use console::Style;
use stepwell_views::lists::List;

pub use table::table;

use crate::client::Answer;

/// Users' text must not be able to steer a terminal.
pub fn plain(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\t' => character.to_string(),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.to_owned() }
}

pub fn data(text: impl AsRef<str>) {
    styled(&plain(text.as_ref()));
}

/// A closed pipe, as with `| head`, ends the command quietly.
fn styled(text: &str) {
    if writeln!(std::io::stdout(), "{text}").is_err() {
        std::process::exit(141);
    }
}

/// JSON as it came, but for line ends: between its tokens a carriage return could not be escaped.
pub fn json(text: &str) {
    data(text.replace('\r', ""));
}

pub fn note(text: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", plain(text.as_ref())).ok();
}

pub fn error(error: &anyhow::Error) {
    marked("error:", format!("{error:#}"));
}

/// A note after a mark, such as that of a step that has worked.
pub fn marked(mark: &str, text: impl AsRef<str>) {
    let mark = style_of(mark.trim()).for_stderr().apply_to(mark);
    writeln!(std::io::stderr(), "{mark} {}", plain(text.as_ref())).ok();
}

/// Of a mark or a status.
fn style_of(word: &str) -> Style {
    match word {
        "✓" | "completed" | "live" => Style::new().green(),
        "✗" | "error:" | "failed" | "timed_out" | "terminated" => Style::new().red(),
        "!" | "warning:" | "held" | "paused" | "retrying" | "cancelled" | "off" => Style::new().yellow(),
        _ => Style::new(),
    }
}

/// The API's answer with `--json`, and otherwise `text`.
pub fn answer(answer: &str, json: bool, text: impl AsRef<str>) {
    if json { self::json(answer) } else { data(text) }
}

/// A label and its value on each line, for those that have a value.
pub fn fields<const N: usize>(fields: [(&str, Option<String>); N]) {
    for (label, value) in fields {
        // Indented, so that no line of a value passes for a field.
        value.inspect(|value| data(format!("{label:<12} {}", value.replace('\n', &format!("\n{:13}", "")))));
    }
}

/// Prints one page of a list: the API's answer with `--json`, and otherwise a table.
pub fn list<L: List, const N: usize>(
    page: &Answer<L>,
    json: bool,
    header: [&str; N],
    row: impl Fn(&L::Item) -> [String; N],
) {
    if json {
        return self::json(&page.json);
    }
    // A search for something rare can stop early with nothing found.
    if !page.items().is_empty() {
        table(header, page.items().iter().map(row));
    } else if page.next_cursor().is_none() {
        note("There are none.");
    }
    if let Some(cursor) = page.next_cursor() {
        note(format!("To look further, add --cursor {cursor}"));
    }
}

/// Returns the text of an optional value, for [`fields`].
pub fn optional(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// Returns the text of an optional value, or an empty cell for a table.
pub fn or_blank(value: &Option<impl ToString>) -> String {
    optional(value).unwrap_or_default()
}

/// So that users' text cannot pass for a line of ours.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_whitespace, " ")
}
