//! Prints data to standard output, and everything else to standard error.
//!
//! Colour is used only on a terminal, and only if `NO_COLOR` is not set.

mod table;

use std::io::Write;

use console::Style;
use stepwell_views::lists::List;

pub use table::table;

use crate::client::ApiResponse;

/// Escapes control characters, so that users' text cannot send commands to the terminal.
pub fn escape_controls(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\t' => character.to_string(),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.to_owned() }
}

/// Prints a line to standard output.
pub fn data(text: impl AsRef<str>) {
    print_unescaped(&escape_controls(text.as_ref()));
}

/// Prints text without escaping it. A closed pipe, as with `| head`, ends the command quietly.
fn print_unescaped(text: &str) {
    if writeln!(std::io::stdout(), "{text}").is_err() {
        std::process::exit(141);
    }
}

/// Prints JSON as it was received, but without carriage returns. Escaping a carriage return between two tokens would
/// make the JSON invalid.
pub fn json(text: &str) {
    data(text.replace('\r', ""));
}

/// Prints a line to standard error.
pub fn note(text: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", escape_controls(text.as_ref())).ok();
}

pub fn error(error: &anyhow::Error) {
    marked("error:", format!("{error:#}"));
}

/// Prints a note after a coloured mark, such as the check mark of a completed step.
pub fn marked(mark: &str, text: impl AsRef<str>) {
    let mark = style_of(mark.trim()).for_stderr().apply_to(mark);
    writeln!(std::io::stderr(), "{mark} {}", escape_controls(text.as_ref())).ok();
}

/// Returns the style for a mark or a status.
fn style_of(word: &str) -> Style {
    match word {
        "✓" | "completed" | "live" => Style::new().green(),
        "✗" | "error:" | "failed" | "timed_out" | "terminated" => Style::new().red(),
        "!" | "warning:" | "held" | "paused" | "retrying" | "cancelled" | "off" => Style::new().yellow(),
        _ => Style::new(),
    }
}

/// Prints the API's response with `--json`, and otherwise `text`.
pub fn json_or_text(response: &str, json: bool, text: impl AsRef<str>) {
    if json { self::json(response) } else { data(text) }
}

/// Prints a line with the label and the value of each field that has a value.
pub fn fields<const N: usize>(fields: [(&str, Option<String>); N]) {
    for (label, value) in fields {
        // Further lines of a value are indented, so that they cannot be mistaken for fields.
        if let Some(value) = value {
            let indented = value.replace('\n', &format!("\n{:13}", ""));
            data(format!("{label:<12} {indented}"));
        }
    }
}

/// Prints one page of a list: the API's answer with `--json`, and otherwise a table.
pub fn list<L: List, const N: usize>(
    page: &ApiResponse<L>,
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

/// Replaces all whitespace with spaces, so that users' text cannot be mistaken for a line that the CLI wrote.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_whitespace, " ")
}
