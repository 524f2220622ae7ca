//! Reads a project's folder.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use stepwell_model::bundle::{Problem, Sources, is_flow};
use walkdir::WalkDir;

use crate::limits::{self, MAX_BYTES};
use crate::paths::Kind;
use crate::problem;

/// Reads the scripts and flows below `dir`, and the JSON files that they name. Other JSON files are left out, because
/// they may hold credentials.
pub fn read_own_files(dir: &Path) -> Result<Sources, Problem> {
    read(dir, false)
}

pub fn read_own_files_with_tests(dir: &Path) -> Result<Sources, Problem> {
    read(dir, true)
}

pub fn is_test(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.to_ascii_lowercase().contains(".test."))
}

fn read(dir: &Path, with_tests: bool) -> Result<Sources, Problem> {
    fs::read_dir(dir).map_err(|error| cannot_open(dir, &error))?;
    let mut reader = Reader::new(Sources::new());
    let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_owned();
    let mut json_files: Vec<PathBuf> = Vec::new();

    for entry in walk(dir) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => match (error.path(), error.io_error()) {
                (Some(path), Some(cause)) if !is_excluded(path) && !is_not_found(cause) => {
                    return Err(unreadable(&relative(path), cause));
                }
                // The ignored errors include symlink loops, which lead to no new files.
                _ => continue,
            },
        };
        let name = entry.file_name().to_string_lossy();
        if !entry.file_type().is_file() || (is_test(&name) && !with_tests) {
            continue;
        }
        match Kind::of(&name) {
            _ if is_flow(&name) => reader.add(entry.path(), &relative(entry.path()))?,
            Some(Kind::Json) => json_files.push(entry.into_path()),
            Some(_) => reader.add(entry.path(), &relative(entry.path()))?,
            None => {}
        }
    }

    let named: HashSet<&str> = reader.sources.values().flat_map(|text| json_names(text)).collect();
    json_files.retain(|path| named.contains(&*path.file_name().unwrap_or_default().to_string_lossy()));
    for path in &json_files {
        reader.add(path, &relative(path))?;
    }
    Ok(reader.sources)
}

pub fn walk(dir: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> {
    let entries = WalkDir::new(dir).follow_links(true).into_iter();
    entries.filter_entry(|entry| entry.depth() == 0 || !is_excluded(entry.path()))
}

pub fn cannot_open(dir: &Path, cause: &io::Error) -> Problem {
    problem(dir.display(), format!("cannot open the project's folder: {cause}"))
}

fn unreadable(path: &Path, cause: &io::Error) -> Problem {
    problem(path.display(), format!("cannot be read: {cause}; make it readable or move it out of the project"))
}

fn is_excluded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name, [b'.', ..] | b"node_modules" | b"target")
}

/// A missing file is not an error, because files vanish while editors save them, and symlinks may dangle.
fn is_not_found(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

/// Returns the JSON file names that `text` mentions. Only whole names count: `"./metadata.json"` does not name
/// `data.json`.
fn json_names(text: &str) -> impl Iterator<Item = &str> {
    let is_json = |piece: &&str| piece.rsplit_once('.').is_some_and(|(_, end)| end.eq_ignore_ascii_case("json"));
    text.split(['"', '\'', '`', '/']).filter(is_json)
}

/// Collects source files, and enforces the limits on their number and size.
pub struct Reader {
    pub sources: Sources,
    bytes: usize,
}

impl Reader {
    pub fn new(sources: Sources) -> Reader {
        Reader { bytes: sources.values().map(String::len).sum(), sources }
    }

    /// Reads the file at `on_disk`, and adds it to the sources under `path`.
    pub fn add(&mut self, on_disk: &Path, path: &Path) -> Result<(), Problem> {
        let remaining_bytes = MAX_BYTES.saturating_sub(self.bytes) as u64;
        let mut bytes = Vec::new();
        match File::open(on_disk).and_then(|file| file.take(remaining_bytes + 1).read_to_end(&mut bytes)) {
            Ok(length) => self.bytes += length,
            Err(error) if is_not_found(&error) => return Ok(()),
            Err(error) => return Err(unreadable(path, &error)),
        }
        limits::check(self.sources.len() + 1, self.bytes)?;
        let name = path.to_str().ok_or_else(|| problem(path.display(), "the path is not UTF-8; rename it"))?;
        let text = String::from_utf8(bytes).map_err(|_| problem(name, "the text is not UTF-8; save it as UTF-8"))?;
        self.sources.insert(name.replace(std::path::MAIN_SEPARATOR, "/"), text);
        Ok(())
    }
}
