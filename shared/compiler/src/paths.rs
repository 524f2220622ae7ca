//! Validates the paths of a project's files, and resolves relative imports.

use stepwell_model::bundle::{Bundle, Problem, is_flow};

use crate::limits::MAX_PATH_BYTES;
use crate::problem;

/// The SDK and its test kit are the two modules that the sandbox provides, so they are not files of the project.
pub const SDK: &str = "stepwell";
pub const TEST_KIT: &str = "stepwell/test";
pub const AMONG_OWN: &str =
    "among the project's .ts, .mts, .js, .mjs and .json files (tests, declarations and hidden files are left out)";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    TypeScript,
    JavaScript,
    Json,
}

impl Kind {
    pub fn of(path: &str) -> Option<Kind> {
        match path.to_ascii_lowercase().rsplit_once('.')? {
            (stem, "ts" | "mts") if !stem.ends_with(".d") => Some(Kind::TypeScript),
            (_, "js" | "mjs") => Some(Kind::JavaScript),
            (_, "cjs") if is_packaged(path) => Some(Kind::JavaScript),
            (_, "json") if !is_flow(path) => Some(Kind::Json),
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

pub fn is_packaged(path: &str) -> bool {
    path.starts_with(Bundle::PACKAGES)
}

/// Returns whether the import can be resolved only on the user's machine.
pub fn needs_link(importer: &str, specifier: &str) -> bool {
    is_packaged(importer) || !(is_relative(specifier) || is_absolute(specifier))
}

fn is_relative(specifier: &str) -> bool {
    matches!(specifier.split('/').next(), Some("." | ".."))
}

fn is_absolute(specifier: &str) -> bool {
    specifier.starts_with('/') || specifier.contains("://")
}

/// Returns the `name` or `@scope/name` that a specifier starts with.
pub fn package_name(specifier: &str) -> Option<&str> {
    let slashes = usize::from(specifier.starts_with('@'));
    let end = specifier.match_indices('/').nth(slashes).map_or(specifier.len(), |(at, _)| at);
    Some(&specifier[..end]).filter(|name| !name.is_empty() && !name.starts_with(['.', '#']))
}

/// Returns the name of the package that holds the file at `path`.
pub fn package_of(path: &str) -> &str {
    let folder = path.strip_prefix(Bundle::PACKAGES).and_then(package_name).unwrap_or(path);
    folder.rsplit_once('@').map_or(folder, |(name, _)| name)
}

/// Returns the TypeScript path for a JavaScript path, because a TypeScript file is imported by the name that it would
/// have as JavaScript.
pub fn as_typescript(path: &str) -> Option<String> {
    let swap = |old, new| Some(format!("{}{new}", path.strip_suffix(old)?));
    swap(".js", ".ts").or_else(|| swap(".mjs", ".mts"))
}

/// Resolves an import that needs no link. It calls `find` with each path that `specifier` may refer to, best first, and
/// returns the first match. An error is a message for the user.
pub fn resolve<T>(importer: &str, specifier: &str, find: impl Fn(&str) -> Option<T>) -> Result<T, String> {
    if is_absolute(specifier) {
        return Err(format!(
            "cannot import {specifier:?}: only the project's files and npm packages can be imported; \
             use a path that starts with \"./\" or \"../\""
        ));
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
    let as_file = || find(&path).or_else(|| with_extension(&path)).or_else(|| find(&as_typescript(&path)?));
    let names_folder = matches!(specifier.rsplit('/').next(), Some("" | "." | ".."));
    parts.push("index");
    let found = if names_folder { None } else { as_file() };
    found.or_else(|| with_extension(&parts.join("/"))).ok_or_else(|| format!("cannot find {specifier:?} {AMONG_OWN}"))
}

/// Returns a message that explains why an import that needs a link has none.
pub fn why_unlinked(importer: &str, specifier: &str) -> String {
    if specifier.starts_with("node:") || nodejs_built_in_modules::is_nodejs_builtin_module(specifier) {
        let remedy = if is_packaged(importer) { "a package that runs in browsers or workers" } else { "Web APIs" };
        return format!("the sandbox has no Node built-ins; use {remedy} instead");
    }
    match package_name(specifier) {
        Some(SDK) => format!("workflows can import only {SDK:?}, and tests also {TEST_KIT:?}"),
        Some(name) => format!("it is not installed; run `npm install {name}`"),
        None => "there is no such file".into(),
    }
}
