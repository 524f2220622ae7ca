//! Writing to a terminal: data to standard output, everything else to standard error.

use std::io::Write;

use comfy_table::{Table, presets};

use crate::client::Object;

/// Users' text must not be able to steer a terminal.
pub fn plain(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\t' => character.to_string(),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.to_owned() }
}

/// A closed pipe, as with `| head`, ends the command quietly.
pub fn data(text: impl AsRef<str>) {
    if writeln!(std::io::stdout(), "{}", plain(text.as_ref())).is_err() {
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
    note(format!("error: {error:#}"));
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

/// Prints the list in the field `name` of an answer.
pub fn list<const N: usize>(
    answer: &str,
    json: bool,
    name: &str,
    header: [&str; N],
    row: impl Fn(&Object) -> [String; N],
) -> anyhow::Result<()> {
    let page = Object::parse(answer)?;
    let items = page.list(name);
    if json {
        self::json(answer);
        return Ok(());
    }
    // A search for something rare can stop early with nothing found.
    let next = page.optional("nextCursor");
    if !items.is_empty() {
        table(header, items.iter().map(row));
    } else if next.is_none() {
        note("There are none.");
    }
    next.inspect(|cursor| note(format!("To look further, add --cursor {cursor}")));
    Ok(())
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| plain(&brief(&cell))));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    data(table.trim_fmt());
}

/// So that users' text cannot pass for a line of ours.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_whitespace, " ")
}

/// One short line, for a table's cell.
fn brief(text: &str) -> String {
    const CHARACTERS_MAX: usize = 100;
    let mut line = one_line(&text.chars().take(CHARACTERS_MAX).collect::<String>());
    if text.chars().nth(CHARACTERS_MAX).is_some() {
        line.push('…');
    }
    line
}
