//! Writing to a terminal: data to standard output, everything else to standard error.

use std::io::Write;

use comfy_table::{Table, presets};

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

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| plain(&brief(&cell))));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    data(table.trim_fmt());
}

/// One short line, for a table's cell.
fn brief(text: &str) -> String {
    const CHARACTERS_MAX: usize = 80;
    let mut line: String = text.chars().take(CHARACTERS_MAX).map(|c| if c.is_whitespace() { ' ' } else { c }).collect();
    if text.chars().nth(CHARACTERS_MAX).is_some() {
        line.push('…');
    }
    line
}
