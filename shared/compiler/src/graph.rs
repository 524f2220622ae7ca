//! Links compiled files by their imports, to find the entries, their problems and the files that they consist of.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

use stepwell_model::bundle::{Bundle, Problem, Sources};

use crate::linkage::{Import, TextAtOffset};
use crate::paths::{self, Kind, SDK, TEST_KIT};
use crate::unit::{Outcome, Unit};
use crate::{limits, locations};

/// An index into the graph's files, which are sorted by path.
pub type FileId = usize;

/// The import graph of a project, including the files of its packages.
pub struct Graph<'a> {
    files: Vec<File<'a>>,
}

pub struct File<'a> {
    pub path: &'a str,
    kind: Kind,
    pub unit: Unit,
    /// The target of each of the unit's imports, in the same order.
    targets: Vec<Target>,
    importers: Vec<FileId>,
}

/// What an import resolves to.
pub enum Target {
    Sdk,
    File(FileId),
    /// The import cannot be resolved. The string is the reason, for the user.
    Refused(String),
    /// A package's file that cannot be loaded. The string describes the root cause.
    Unusable(String),
}

impl Target {
    pub fn file(&self) -> Option<FileId> {
        if let Target::File(id) = self { Some(*id) } else { None }
    }
}

impl File<'_> {
    pub fn imports(&self) -> impl Iterator<Item = (&Import, &Target)> {
        self.unit.linkage.imports.iter().zip(&self.targets)
    }

    /// Returns the imports that certainly remain at run time. It returns none for a file that failed to compile,
    /// because that file's imports may be for types only.
    fn runtime_imports(&self) -> impl Iterator<Item = (&Import, &Target)> {
        self.imports().filter(|_| self.unit.is_compiled())
    }

    fn is_own(&self) -> bool {
        !paths::is_packaged(self.path)
    }

    fn problem(&self, error: TextAtOffset) -> Problem {
        let location = locations::locate(&self.unit.text, error.offset);
        let source_line = self.unit.text.lines().nth(location.line as usize - 1).map(str::to_owned);
        Problem { text: source_line, ..Problem::new(self.path, Some(location), error.text) }
    }

    /// Describes an error in a package's file. The text names the package, because the user has never seen that file.
    fn describe_package_error(&self, error: TextAtOffset) -> String {
        format!("package {:?} fails at {}", paths::package_of(self.path), self.problem(error))
    }

    /// Returns whether this is a project script that failed to parse, and that might otherwise have been an entry or a
    /// part of an entry.
    fn may_hide_workflows(&self) -> bool {
        let mentions_sdk = || {
            ['"', '\'', '`'].iter().any(|quote| {
                [SDK, TEST_KIT].iter().any(|name| self.unit.text.contains(&format!("{quote}{name}{quote}")))
            })
        };
        let is_unparsed_script = self.kind != Kind::Json && matches!(self.unit.outcome, Outcome::BadSyntax);
        self.is_own() && is_unparsed_script && (!self.importers.is_empty() || mentions_sdk())
    }
}

impl<'a> Index<FileId> for Graph<'a> {
    type Output = File<'a>;

    fn index(&self, id: FileId) -> &File<'a> {
        &self.files[id]
    }
}

impl<'a> Graph<'a> {
    /// Compiles every source file and resolves its imports.
    ///
    /// `link` resolves the imports that involve packages. It receives the importer's path and the import, and returns
    /// the target's path, the reason why the import is refused, or `None` if it knows of no link.
    pub fn new(sources: &'a Sources, mut link: impl FnMut(&str, &Import) -> Option<Result<String, String>>) -> Self {
        let code = sources.iter().filter(|(path, _)| !path.starts_with(Bundle::GENERATED));
        let known: Vec<_> = code.filter_map(|(path, text)| Some((path.as_str(), Kind::of(path)?, text))).collect();
        let find = |path: &str| known.binary_search_by_key(&path, |(path, ..)| path).ok();
        let mut files = Vec::new();
        let mut importers = vec![Vec::new(); known.len()];
        for (id, &(path, kind, text)) in known.iter().enumerate() {
            let unit = Unit::new(path, kind, text);
            let targets = Vec::from_iter(unit.linkage.imports.iter().map(|import| {
                match &*import.specifier.text {
                    SDK | TEST_KIT => Target::Sdk,
                    specifier if paths::needs_link(path, specifier) => link(path, import)
                        .unwrap_or_else(|| Err(paths::why_unlinked(path, specifier)))
                        .and_then(|linked| find(&linked).ok_or_else(|| format!("{linked} is missing")))
                        .map_or_else(
                            |why| Target::Refused(format!("cannot import {specifier:?}: {why}")),
                            Target::File,
                        ),
                    specifier => paths::resolve(path, specifier, find).map_or_else(Target::Refused, Target::File),
                }
            }));
            for target in targets.iter().filter_map(Target::file) {
                importers[target].push(id);
            }
            files.push(File { path, kind, unit, targets, importers: Vec::new() });
        }
        for (file, importers) in files.iter_mut().zip(importers) {
            file.importers = importers;
        }
        let mut graph = Graph { files };
        graph.mark_unusable();
        graph
    }

    /// Marks the imports of unusable package files. A package's file is unusable if it has an error, or if it cannot
    /// load without an import that is refused or unusable. That is reported only where a project's file cannot load
    /// without the unusable file.
    fn mark_unusable(&mut self) {
        let mut pending = VecDeque::new();
        for (id, file) in self.files.iter_mut().enumerate().filter(|(_, file)| !file.is_own()) {
            let mut cause = file.unit.linkage.errors.first().map(|error| file.describe_package_error(error.clone()));
            for (index, import) in file.unit.linkage.imports.iter().enumerate() {
                if let Target::Refused(why) = &file.targets[index] {
                    let why = file
                        .describe_package_error(TextAtOffset { offset: import.specifier.offset, text: why.clone() });
                    if cause.is_none() && !import.optional {
                        cause = Some(why.clone());
                    }
                    file.targets[index] = Target::Unusable(why);
                }
            }
            if let Some(cause) = cause {
                pending.push_back((id, cause));
            }
        }
        while let Some((unusable, cause)) = pending.pop_front() {
            for id in std::mem::take(&mut self.files[unusable].importers) {
                let importer = &mut self.files[id];
                let is_own = importer.is_own();
                for (import, target) in importer.unit.linkage.imports.iter().zip(&mut importer.targets) {
                    if target.file() == Some(unusable) {
                        *target = Target::Unusable(cause.clone());
                        if !is_own && !import.optional {
                            pending.push_back((id, cause.clone()));
                        }
                    }
                }
            }
        }
    }

    /// Returns the project's files that import the SDK, directly or through other files of the project. The files of
    /// packages do not count, because they are read only once the entries are known.
    pub fn entries(&self) -> BTreeSet<FileId> {
        let direct = self.select(|file| file.is_own() && file.targets.iter().any(|to| matches!(to, Target::Sdk)));
        reachable(direct, |id| self.files[id].importers.iter().copied().filter(|id| self.files[*id].is_own()))
    }

    /// Returns the problems of the project files that workflows use or may use.
    pub fn check(&self, entries: &BTreeSet<FileId>) -> Result<(), Vec<Problem>> {
        let relevant = self.with_imports(entries.iter().copied().chain(self.select(File::may_hide_workflows)));
        let problems: Vec<_> = relevant
            .into_iter()
            .map(|id| &self.files[id])
            .filter(|file| file.is_own())
            .flat_map(|file| self.errors(file).into_iter().map(|error| file.problem(error)))
            .take(limits::MAX_PROBLEMS)
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    fn errors(&self, file: &File) -> BTreeSet<TextAtOffset> {
        let mut errors = BTreeSet::from_iter(file.unit.linkage.errors.iter().cloned());
        for (import, target) in file.runtime_imports() {
            match target {
                Target::Sdk => {}
                Target::Unusable(_) if import.optional => {}
                Target::Refused(why) | Target::Unusable(why) => {
                    errors.insert(TextAtOffset { offset: import.specifier.offset, text: why.clone() });
                }
                Target::File(id) => {
                    let missing = import.names.iter().filter(|name| !self.may_export(*id, &name.text));
                    errors.extend(missing.map(|name| not_exported(&self.files[*id], name)));
                }
            }
        }
        errors
    }

    /// Returns `false` only if the file certainly does not export `name`.
    fn may_export(&self, id: FileId, name: &str) -> bool {
        // `export *` re-exports everything except the default export.
        let reexported = |id: FileId| {
            let imports = self.files[id].imports().filter(move |(import, _)| import.exports_all && name != "default");
            imports.map(|(_, target)| target.file())
        };
        reachable([id], |id| reexported(id).flatten()).into_iter().any(|id| {
            let unit = &self.files[id].unit;
            let is_unknown = !unit.is_compiled() || unit.is_common_js();
            is_unknown || unit.linkage.exports.contains(name) || reexported(id).any(|file| file.is_none())
        })
    }

    /// Returns `roots` and every file that they import, directly or indirectly.
    pub fn with_imports(&self, roots: impl IntoIterator<Item = FileId>) -> BTreeSet<FileId> {
        reachable(roots, |id| self.files[id].runtime_imports().filter_map(|(_, target)| target.file()))
    }

    fn select(&self, predicate: impl Fn(&File<'a>) -> bool) -> impl Iterator<Item = FileId> {
        (0..self.files.len()).filter(move |id| predicate(&self.files[*id]))
    }
}

fn not_exported(file: &File, name: &TextAtOffset) -> TextAtOffset {
    let remedy = match file.kind {
        Kind::Json => "a JSON file has only a default export",
        _ if !file.is_own() => "check the name or, if it is a type, mark it with \"type\" here",
        _ => "export it there or, if it is a type, mark it with \"type\" here",
    };
    TextAtOffset { offset: name.offset, text: format!("{} does not export {:?}; {remedy}", file.path, name.text) }
}

/// Returns `roots` and every file that can be reached from them by following `next`.
pub fn reachable<I: Iterator<Item = FileId>>(
    roots: impl IntoIterator<Item = FileId>,
    next: impl Fn(FileId) -> I,
) -> BTreeSet<FileId> {
    let mut seen = BTreeSet::new();
    let mut pending = Vec::from_iter(roots);
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(next(id));
        }
    }
    seen
}
