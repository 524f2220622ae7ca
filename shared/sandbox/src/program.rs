//! A bundle, ready to be loaded into any number of sandboxes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_model::bundle::{Bundle, Module, Place};

use crate::loader::{BUILT_IN, USER};
use crate::web;

/// Modules that this process has compiled. Bytecode is trusted like native code, so it never comes from elsewhere.
pub(crate) type Bytecode = Mutex<HashMap<String, Arc<[u8]>>>;

pub struct Program {
    pub(crate) bundle: Bundle,
    pub(crate) bytecode: Bytecode,
    /// For each of [`web::GLOBALS`], whether the code names it. Those are loaded before the snapshot, not in each run.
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
                Some(Frame { before, file, place, after }) => {
                    format!("{before}{file}:{}:{}{after}", place.line, place.column).into()
                }
                None => std::borrow::Cow::from(line),
            })
        });
        lines.collect()
    }

    /// The innermost place in the user's source that a trace from QuickJS names. While a package loads, none of the
    /// user's code is on the stack, so then it is the import that led there.
    pub(crate) fn origin(&self, trace: &str) -> Option<(String, Place)> {
        let mut frames = trace.lines().filter_map(|line| self.frame(line));
        match frames.clone().find(|frame| is_own(frame.file)) {
            Some(frame) => Some((frame.file.to_owned(), frame.place)),
            None => self.import_of(frames.next_back()?.file),
        }
    }

    /// An import in the user's source that leads to a package's file.
    fn import_of(&self, wanted: &str) -> Option<(String, Place)> {
        let modules = &self.bundle.modules;
        let mut seen = HashSet::new();
        for (file, module) in modules.iter().filter(|(path, _)| is_own(path)) {
            for (specifier, target) in &module.imports {
                let mut pending = vec![target];
                while let Some(path) = pending.pop() {
                    if path == wanted {
                        return Some((file.clone(), place_of_import(module, specifier)?));
                    } else if !is_own(path) && seen.insert(path) {
                        pending.extend(modules.get(path)?.imports.values());
                    }
                }
            }
        }
        None
    }

    fn frame<'a>(&self, line: &'a str) -> Option<Frame<'a>> {
        let (before, rest) = line.split_once(USER)?;
        let (file, module) = rest
            .match_indices(':')
            .find_map(|(end, _)| Some((&rest[..end], self.bundle.modules.get(&rest[..end])?)))?;
        let (line, rest) = rest[file.len() + 1..].split_once(':')?;
        let (column, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let place = module.source_place(Place { line: line.parse().ok()?, column: column.parse().ok()? })?;
        Some(Frame { before, file, place, after })
    }
}

fn is_own(path: &str) -> bool {
    !path.starts_with(Bundle::PACKAGES)
}

fn place_of_import(module: &Module, specifier: &str) -> Option<Place> {
    let quoted = format!("{specifier:?}");
    let imports = module.code.lines().zip(1..).filter(|(text, _)| text.contains("import") || text.contains(" from "));
    let mut places = imports.filter_map(|(text, line)| Some(Place { line, column: text.find(&quoted)? as u32 + 1 }));
    module.source_place(places.next()?)
}

struct Frame<'a> {
    before: &'a str,
    file: &'a str,
    place: Place,
    after: &'a str,
}
