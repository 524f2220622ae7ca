//! Finds files that look like workflows, but that are ignored because of their names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use stepwell_model::bundle::{Problem, is_flow};

use crate::paths::{self, SDK};
use crate::{problem, project};

/// The number of bytes that are inspected at the start of each file.
const PREFIX_BYTES: u64 = 64 * 1024;

/// The kind of workflow file that a file name resembles.
enum Lookalike {
    Script,
    Flow,
    /// Any other YAML file. Many tools have a `steps` key, so such a file needs further keys to count as a flow.
    Yaml,
}

/// Returns a problem for each misnamed file below `dir`, sorted by path.
pub fn misnamed_files(dir: &Path) -> Vec<Problem> {
    let mut found = Vec::new();
    for entry in project::walk(dir).flatten().filter(|entry| entry.file_type().is_file()) {
        let path = entry.path().strip_prefix(dir).unwrap_or(entry.path()).to_string_lossy();
        let mut start = Vec::new();
        if Lookalike::by_name(&path).is_some()
            && File::open(entry.path()).and_then(|file| file.take(PREFIX_BYTES).read_to_end(&mut start)).is_ok()
        {
            found.extend(check(&path, &String::from_utf8_lossy(&start)));
        }
    }
    found.sort_by(|left, right| left.file.cmp(&right.file));
    found
}

/// Returns a problem if the file looks like a workflow but its name keeps it from being read.
pub fn check(path: &str, text: &str) -> Option<Problem> {
    let has_key = |key: &str| text.lines().any(|line| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')));
    let imports_sdk = || ['"', '\''].iter().any(|quote| text.contains(&format!("{quote}{SDK}{quote}")));
    let (kind, extensions) = match Lookalike::by_name(path)? {
        Lookalike::Script if imports_sdk() && text.contains("workflow") => ("a workflow", ".ts, .mts, .js or .mjs"),
        Lookalike::Flow if text.contains("steps") => ("a flow", ".flow.yaml, .flow.yml or .flow.json"),
        Lookalike::Yaml if has_key("steps") && (has_key("name") || has_key("triggers")) => ("a flow", ".flow.yaml"),
        _ => return None,
    };
    Some(problem(path, format!("it looks like {kind}, but is not read unless its name ends in {extensions}")))
}

impl Lookalike {
    fn by_name(path: &str) -> Option<Self> {
        if is_flow(path) || paths::is_packaged(path) || project::is_test(path) {
            return None;
        }
        let name = path.rsplit('/').next()?.trim().to_ascii_lowercase();
        // Some editors append `.txt`, and some file managers then hide that extension.
        let (stem, extension) = name.strip_suffix(".txt").unwrap_or(&name).rsplit_once('.')?;
        let says_flow = stem.split(['.', '-', '_', ' ']).any(|word| matches!(word, "flow" | "flows" | "workflow"));
        match extension {
            "tsx" | "jsx" | "cts" | "cjs" if !stem.ends_with(".d") => Some(Self::Script),
            "ts" | "mts" | "js" | "mjs" if !path.to_ascii_lowercase().ends_with(extension) => Some(Self::Script),
            "flow" => Some(Self::Flow),
            "yaml" | "yml" | "json" | "jsonc" | "json5" | "toml" if says_flow && !stem.ends_with(".schema") => {
                Some(Self::Flow)
            }
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }
}
