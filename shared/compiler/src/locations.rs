//! Computes lines and columns. In source text, columns count UTF-16 units, as editors do. In generated code they count
//! bytes, as QuickJS does.

use stepwell_model::bundle::SourceLocation;

pub fn locate(text: &str, offset: u32) -> SourceLocation {
    let before = &text[..text.floor_char_boundary(offset as usize)];
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    SourceLocation {
        line: before.matches('\n').count() as u32 + 1,
        column: before[line_start..].encode_utf16().count() as u32 + 1,
    }
}

/// Converts a source map's pairs of generated and source positions, which count lines and UTF-16 units from 0, into
/// sorted pairs of source locations.
pub fn from_source_map(
    code: &str,
    pairs: impl Iterator<Item = [(u32, u32); 2]>,
) -> Vec<(SourceLocation, SourceLocation)> {
    // This table has the byte offset of each UTF-16 unit. It is empty for ASCII lines, where the two are equal.
    let offsets: Vec<Vec<u32>> = code
        .lines()
        .map(|line| if line.is_ascii() { "" } else { line })
        .map(|line| {
            let units = line.char_indices().flat_map(|(at, c)| std::iter::repeat_n(at, c.len_utf16()));
            units.map(|at| at as u32).collect()
        })
        .collect();
    let location = |(line, column)| SourceLocation { line: line + 1, column: column + 1 };
    let mut locations: Vec<_> = pairs
        .map(|[(line, unit), source]| {
            let byte = offsets.get(line as usize).and_then(|line| line.get(unit as usize)).unwrap_or(&unit);
            (location((line, *byte)), location(source))
        })
        .collect();
    locations.sort();
    locations
}
