//! A bundle, ready to be loaded into any number of sandboxes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_model::bundle::{Bundle, Module, SourceLocation};

use crate::loader::{BUILT_IN, USER};
use crate::web;

/// The modules that this process has compiled. Bytecode is trusted like native code, so it never comes from elsewhere.
pub(crate) type Bytecode = Mutex<HashMap<String, Arc<[u8]>>>;

/// A bundle with its cached bytecode, which all sandboxes of the bundle share.
pub struct Program {
    pub(crate) bundle: Bundle,
    pub(crate) bytecode: Bytecode,
    /// For each of [`web::GLOBALS`], whether the code names it. A global that is named is loaded before the snapshot,
    /// and not in each run.
    pub(crate) mentions: Vec<bool>,
}

impl Program {
    pub fn new(bundle: Bundle) -> Arc<Self> {
        let mentioned = |name: &str| bundle.modules.values().any(|module| module.code.contains(name));
        let mentions = web::GLOBALS.iter().map(|(name, _)| mentioned(name)).collect();
        Arc::new(Self { bundle, bytecode: Bytecode::default(), mentions })
    }

    /// Makes the stack traces in `text` show the user's own files and lines, and none of the engine's.
    pub(crate) fn map_traces(&self, text: &str) -> String {
        let lines = text.split_inclusive('\n').filter_map(|line| {
            if !line.trim_start().starts_with("at ") {
                return Some(line.into());
            }
            if line.contains(BUILT_IN) || line.contains(Bundle::GENERATED) || line.trim_end().ends_with("(native)") {
                return None;
            }
            Some(match self.frame(line) {
                Some(Frame { before, file, location, after }) => {
                    format!("{before}{file}:{}:{}{after}", location.line, location.column).into()
                }
                None => std::borrow::Cow::from(line),
            })
        });
        lines.collect()
    }

    /// Returns the innermost location in the user's source that a QuickJS stack trace names. While a package loads,
    /// none of the user's code is on the stack, so the result is then the import that led to the package.
    pub(crate) fn origin(&self, trace: &str) -> Option<(String, SourceLocation)> {
        let mut frames = trace.lines().filter_map(|line| self.frame(line));
        match frames.clone().find(|frame| is_user_file(frame.file)) {
            Some(frame) => Some((frame.file.to_owned(), frame.location)),
            None => self.import_of(frames.next_back()?.file),
        }
    }

    /// Returns the location of an import in the user's source that leads to a package's file.
    fn import_of(&self, package_file: &str) -> Option<(String, SourceLocation)> {
        let modules = &self.bundle.modules;
        let mut seen = HashSet::new();
        for (file, module) in modules.iter().filter(|(path, _)| is_user_file(path)) {
            for (specifier, target) in &module.imports {
                let mut pending = vec![target];
                while let Some(path) = pending.pop() {
                    if path == package_file {
                        return Some((file.clone(), location_of_import(module, specifier)?));
                    } else if !is_user_file(path) && seen.insert(path) {
                        pending.extend(modules.get(path)?.imports.values());
                    }
                }
            }
        }
        None
    }

    /// Parses a line of a stack trace, and maps its location to the source.
    fn frame<'a>(&self, line: &'a str) -> Option<Frame<'a>> {
        let (before, rest) = line.split_once(USER)?;
        let (file, module) = rest
            .match_indices(':')
            .find_map(|(end, _)| Some((&rest[..end], self.bundle.modules.get(&rest[..end])?)))?;
        let (line, rest) = rest[file.len() + 1..].split_once(':')?;
        let (column, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let location =
            module.source_location(SourceLocation { line: line.parse().ok()?, column: column.parse().ok()? })?;
        Some(Frame { before, file, location, after })
    }
}

fn is_user_file(path: &str) -> bool {
    !path.starts_with(Bundle::PACKAGES)
}

fn location_of_import(module: &Module, specifier: &str) -> Option<SourceLocation> {
    let quoted = format!("{specifier:?}");
    let imports = module.code.lines().zip(1..).filter(|(text, _)| text.contains("import") || text.contains(" from "));
    let mut locations =
        imports.filter_map(|(text, line)| Some(SourceLocation { line, column: text.find(&quoted)? as u32 + 1 }));
    module.source_location(locations.next()?)
}

struct Frame<'a> {
    before: &'a str,
    file: &'a str,
    location: SourceLocation,
    after: &'a str,
}
