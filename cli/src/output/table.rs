//! Prints tables. In a pipe each row is one line with every column, and on a terminal rows are fitted to the width.

use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};
use stepwell_model::Timestamp;

use super::{escape_controls, one_line, print_unescaped, style_of};

const GAP: &str = "  ";
/// The number of characters after which a cell is truncated.
const CHARACTERS_MAX: usize = 200;
/// If less width than this is left for the last column, the column is printed under its row instead of truncated.
const TRUNCATED_WIDTH_MIN: usize = 40;

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let width = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let rows = rows.into_iter().map(|row| row.map(|cell| cell_text(&cell)).into());
    for line in lay_out(&header, rows.collect(), width, Timestamp::now()) {
        print_unescaped(&line);
    }
}

fn cell_text(text: &str) -> String {
    let ellipsis = if text.chars().nth(CHARACTERS_MAX).is_some() { "…" } else { "" };
    escape_controls(&one_line(&text.chars().take(CHARACTERS_MAX).collect::<String>())) + ellipsis
}

/// Returns the lines of a table. On a terminal, which has a `width`, empty columns are left out, times are shown
/// relative to `now`, and cells that do not fit are printed under their row.
fn lay_out(header: &[&str], mut rows: Vec<Vec<String>>, width: Option<usize>, now: Timestamp) -> Vec<String> {
    let mut columns = Vec::from_iter(0..header.len());
    if width.is_some() {
        columns.retain(|column| rows.iter().any(|row| !row[*column].is_empty()));
        for cell in rows.iter_mut().flatten() {
            if let Some(time) = relative_time(cell, now) {
                *cell = time;
            }
        }
    }
    let width = width.unwrap_or(usize::MAX);
    let mut used = 0;
    let mut fitted = Vec::new();
    for &column in &columns {
        let needed = rows.iter().map(|row| measure_text_width(&row[column])).fold(header[column].len(), usize::max);
        let available = width.saturating_sub(used);
        let may_be_truncated =
            fitted.is_empty() || (Some(&column) == columns.last() && available >= TRUNCATED_WIDTH_MIN);
        if needed > available && !may_be_truncated {
            break;
        }
        fitted.push((column, needed.min(available)));
        used += needed + GAP.len();
    }
    let line = |row: &[&str], style: &dyn Fn(usize) -> Style| {
        let cell = |&(column, width): &(usize, usize)| {
            let text = style(column).apply_to(truncate_str(row[column], width, "…")).to_string();
            pad_str(&text, width, Alignment::Left, None).into_owned()
        };
        fitted.iter().map(cell).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    let mut lines = vec![line(header, &|_| Style::new().bold())];
    for row in &rows {
        let row = Vec::from_iter(row.iter().map(String::as_str));
        lines.push(line(&row, &|column| if header[column] == "STATUS" { style_of(row[column]) } else { Style::new() }));
        let rest = columns[fitted.len()..].iter().filter(|column| !row[**column].is_empty());
        let rest = rest.map(|&column| format!("{}: {}", header[column].to_lowercase(), row[column]));
        lines.extend(overflow_lines(rest, width).iter().map(|line| Style::new().dim().apply_to(line).to_string()));
    }
    lines
}

/// Packs the cells that did not fit in their row into indented lines.
fn overflow_lines(cells: impl Iterator<Item = String>, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for cell in cells.map(|cell| truncate_str(&format!("{GAP}{cell}"), width, "…").into_owned()) {
        match lines.last_mut().filter(|line| measure_text_width(line) + measure_text_width(&cell) <= width) {
            Some(line) => *line += &cell,
            None => lines.push(cell),
        }
    }
    lines
}

/// Returns text such as "5m ago" or "in 3h" if the cell is a timestamp.
fn relative_time(cell: &str, now: Timestamp) -> Option<String> {
    let time: Timestamp = serde_json::from_value(cell.into()).ok()?;
    let seconds = now.since(time).max(time.since(now)).as_secs();
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    Some(if time > now { format!("in {}{unit}", seconds / length) } else { format!("{}{unit} ago", seconds / length) })
}

#[test]
fn a_table_fits_a_terminal_and_is_whole_in_a_pipe() {
    console::set_colors_enabled(false);
    let row = ["日本語", "", "1970-01-01T00:00:00Z", &"x".repeat(50)].map(String::from).to_vec();
    let lines = |width| lay_out(&["RUN", "ID", "STARTED", "DETAIL"], vec![row.clone()], width, Timestamp(300_000_000));
    assert_eq!(lines(None)[1], format!("日本語      1970-01-01T00:00:00Z  {}", "x".repeat(50)));
    assert_eq!(
        lines(Some(60)),
        ["RUN     STARTED  DETAIL".to_owned(), format!("日本語  5m ago   {}…", "x".repeat(42))]
    );
    assert_eq!(lines(Some(20)), ["RUN     STARTED", "日本語  5m ago", "  detail: xxxxxxxxx…"]);
    assert!((1..80).all(|width| lines(Some(width)).iter().all(|line| measure_text_width(line) <= width)));
}
