//! Reads a project's folder.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use stepwell_model::bundle::{Problem, Sources};
use walkdir::WalkDir;

use crate::limits::{self, MAX_BYTES};
use crate::paths::Kind;
use crate::problem;

/// Reads the scripts below `dir`, and the JSON files that they name. Other JSON files may hold credentials.
pub fn read_project(dir: &Path) -> Result<Sources, Problem> {
    fs::read_dir(dir).map_err(|error| problem(dir.display(), format!("cannot open the project's folder: {error}")))?;
    let mut reader = Reader { dir, sources: Sources::new(), bytes: 0 };
    let mut json_files: Vec<PathBuf> = Vec::new();

    let walk = WalkDir::new(dir).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_left_out(entry.path())) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => match (error.path(), error.io_error()) {
                (Some(path), Some(cause)) if !is_left_out(path) && !is_gone(cause) => {
                    return Err(reader.unreadable(path, cause));
                }
                // This includes links that lead in a circle, and so to nothing new.
                _ => continue,
            },
        };
        let name = entry.file_name().to_string_lossy();
        if !entry.file_type().is_file() || name.contains(".test.") {
            continue;
        }
        match Kind::of(&name) {
            Some(Kind::Json) => json_files.push(entry.into_path()),
            Some(_) => reader.add(entry.path())?,
            None => {}
        }
    }

    let named: HashSet<&str> = reader.sources.values().flat_map(|text| json_names(text)).collect();
    json_files.retain(|path| named.contains(&*path.file_name().unwrap_or_default().to_string_lossy()));
    json_files.iter().try_for_each(|path| reader.add(path))?;
    Ok(reader.sources)
}

fn is_left_out(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name, [b'.', ..] | b"node_modules" | b"target")
}

/// Files vanish while editors save them, and links may dangle.
fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

/// Whole names only: `"./metadata.json"` does not name `data.json`.
fn json_names(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| line.contains(".json"));
    lines.flat_map(|line| line.split(['"', '\'', '`', '/'])).filter(|piece| piece.ends_with(".json"))
}

struct Reader<'a> {
    dir: &'a Path,
    sources: Sources,
    bytes: usize,
}

impl Reader<'_> {
    fn add(&mut self, path: &Path) -> Result<(), Problem> {
        let room = (MAX_BYTES - self.bytes) as u64;
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes)) {
            Ok(length) => self.bytes += length,
            Err(error) if is_gone(&error) => return Ok(()),
            Err(error) => return Err(self.unreadable(path, &error)),
        }
        limits::check(self.sources.len() + 1, self.bytes)?;
        let path = self.relative(path);
        let name = path.to_str().ok_or_else(|| problem(path.display(), "the path is not UTF-8; rename it"))?;
        let text = String::from_utf8(bytes).map_err(|_| problem(name, "the text is not UTF-8; save it as UTF-8"))?;
        self.sources.insert(name.replace(std::path::MAIN_SEPARATOR, "/"), text);
        Ok(())
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.dir).unwrap_or(path)
    }

    fn unreadable(&self, path: &Path, cause: &io::Error) -> Problem {
        let message = format!("cannot be read: {cause}; make it readable or move it out of the project");
        problem(self.relative(path).display(), message)
    }
}
