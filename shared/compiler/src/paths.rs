//! What a path in a project may look like, and which file an import stands for.

use stepwell_model::bundle::Problem;

use crate::limits::MAX_PATH_BYTES;
use crate::problem;

/// The one module that is not a file of the project.
pub const SDK: &str = "stepwell";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    TypeScript,
    JavaScript,
    Json,
}

impl Kind {
    pub fn of(path: &str) -> Option<Kind> {
        match path.rsplit_once('.')? {
            (stem, "ts" | "mts") if !stem.ends_with(".d") => Some(Kind::TypeScript),
            (_, "js" | "mjs") => Some(Kind::JavaScript),
            (_, "json") => Some(Kind::Json),
            _ => None,
        }
    }
}

pub fn check(path: &str) -> Result<(), Problem> {
    let rule = if path.len() > MAX_PATH_BYTES {
        &format!("be at most {MAX_PATH_BYTES} bytes long")
    } else if path.contains(char::is_control) {
        "have no control characters"
    } else if path.contains('\\') {
        "have \"/\" between folders, and no backslashes"
    } else if path.starts_with('/') {
        "be relative to the project's root"
    } else if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        "have no empty, \".\" or \"..\" parts"
    } else {
        return Ok(());
    };
    let shown = path[..path.floor_char_boundary(MAX_PATH_BYTES)].escape_debug();
    Err(problem(shown, format!("a file's path must {rule}")))
}

/// Offers `find` each path that `specifier` may stand for, best first. An error is a message for the user.
pub fn resolve<T>(importer: &str, specifier: &str, find: impl Fn(&str) -> Option<T>) -> Result<T, String> {
    if !matches!(specifier.split('/').next(), Some("." | "..")) {
        return Err(format!("cannot import {specifier:?}: {}", why_not_relative(specifier)));
    }
    let mut parts: Vec<_> = importer.split('/').collect();
    parts.pop();
    for part in specifier.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(|| {
                    format!("cannot import {specifier:?}: it is outside the project; move it into the project's folder")
                })?;
            }
            name => parts.push(name),
        }
    }

    let with_extension = |stem: &str| ["ts", "mts", "js", "mjs"].iter().find_map(|end| find(&format!("{stem}.{end}")));
    let path = parts.join("/");
    let as_file = || {
        find(&path)
            .or_else(|| with_extension(&path))
            .or_else(|| find(&format!("{}.ts", path.strip_suffix(".js")?)))
            .or_else(|| find(&format!("{}.mts", path.strip_suffix(".mjs")?)))
    };
    let names_folder = matches!(specifier.rsplit('/').next(), Some("" | "." | ".."));
    parts.push("index");
    let found = if names_folder { None } else { as_file() };
    found.or_else(|| with_extension(&parts.join("/"))).ok_or_else(|| {
        format!(
            "cannot find {specifier:?} among the project's .ts, .mts, .js, .mjs and .json files \
             (tests, declarations and hidden files are left out)"
        )
    })
}

fn why_not_relative(specifier: &str) -> &'static str {
    if specifier.starts_with("node:") {
        "the sandbox has no Node built-ins; use Web APIs instead"
    } else if specifier.starts_with('/') || specifier.contains("://") {
        "only the project's files can be imported; use a path that starts with \"./\" or \"../\""
    } else {
        "npm packages cannot be imported; import \"stepwell\", or a project file by a path that starts with \"./\""
    }
}
