//! Joins compiled files by their imports, to find the entries, their problems and what they are made of.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

use stepwell_model::bundle::{Bundle, Place, Problem, Sources};

use crate::linkage::{At, Import};
use crate::paths::{self, Kind, SDK, TEST_KIT};
use crate::unit::{Outcome, Unit};
use crate::{limits, places};

/// An index into the graph's files, which are sorted by path.
pub type FileId = usize;

pub struct Graph<'a> {
    files: Vec<File<'a>>,
}

pub struct File<'a> {
    pub path: &'a str,
    kind: Kind,
    pub unit: Unit,
    /// One for each of the unit's imports.
    targets: Vec<Target>,
    importers: Vec<FileId>,
}

pub enum Target {
    Sdk,
    File(FileId),
    Refused(String),
    /// A package's file that cannot be loaded, with the first cause.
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

    /// A broken file's imports may be for types only, so they are not followed.
    fn sure_imports(&self) -> impl Iterator<Item = (&Import, &Target)> {
        self.imports().filter(|_| self.unit.is_compiled())
    }

    fn is_own(&self) -> bool {
        !paths::is_packaged(self.path)
    }

    fn problem(&self, flaw: At) -> Problem {
        let place = Some(places::locate(&self.unit.text, flaw.offset));
        let line = |place: Place| self.unit.text.lines().nth(place.line as usize - 1).map(str::to_owned);
        Problem { text: place.and_then(line), ..Problem::new(self.path, place, flaw.text) }
    }

    /// A flaw of a package's file, for a user who has never seen that file.
    fn blame(&self, flaw: At) -> String {
        format!("package {:?} fails at {}", paths::package_of(self.path), self.problem(flaw))
    }

    fn may_hide_workflows(&self) -> bool {
        let mentions_sdk = || {
            ['"', '\'', '`']
                .iter()
                .any(|q| [SDK, TEST_KIT].iter().any(|name| self.unit.text.contains(&format!("{q}{name}{q}"))))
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
    /// Given an importer's path, `link` answers with the path that an import leads to, or the reason against it.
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
            targets.iter().filter_map(Target::file).for_each(|target| importers[target].push(id));
            files.push(File { path, kind, unit, targets, importers: Vec::new() });
        }
        files.iter_mut().zip(importers).for_each(|(file, importers)| file.importers = importers);
        let mut graph = Graph { files };
        graph.cut_off_unusable();
        graph
    }

    /// A package's file is unusable if it has a flaw, or cannot load without something that is refused or unusable.
    /// That matters only where a project's file cannot load without it.
    fn cut_off_unusable(&mut self) {
        let mut pending = VecDeque::new();
        for (id, file) in self.files.iter_mut().enumerate().filter(|(_, file)| !file.is_own()) {
            let mut cause = file.unit.linkage.flaws.first().map(|flaw| file.blame(flaw.clone()));
            for (index, import) in file.unit.linkage.imports.iter().enumerate() {
                if let Target::Refused(why) = &file.targets[index] {
                    let why = file.blame(At { offset: import.specifier.offset, text: why.clone() });
                    cause = cause.or_else(|| (!import.optional).then(|| why.clone()));
                    file.targets[index] = Target::Unusable(why);
                }
            }
            pending.extend(cause.map(|cause| (id, cause)));
        }
        while let Some((unusable, cause)) = pending.pop_front() {
            for id in std::mem::take(&mut self.files[unusable].importers) {
                let importer = &mut self.files[id];
                let is_own = importer.is_own();
                for (import, target) in importer.unit.linkage.imports.iter().zip(&mut importer.targets) {
                    if target.file() == Some(unusable) {
                        *target = Target::Unusable(cause.clone());
                        pending.extend((!is_own && !import.optional).then(|| (id, cause.clone())));
                    }
                }
            }
        }
    }

    /// Packages have no say in this, as they are read only for the entries.
    pub fn entries(&self) -> BTreeSet<FileId> {
        let direct = self.select(|file| file.is_own() && file.targets.iter().any(|to| matches!(to, Target::Sdk)));
        reach(direct, |id| self.files[id].importers.iter().copied().filter(|id| self.files[*id].is_own()))
    }

    /// Finds the problems of the files that matter to workflows.
    pub fn check(&self, entries: &BTreeSet<FileId>) -> Result<(), Vec<Problem>> {
        let suspects = self.with_imports(entries.iter().copied().chain(self.select(File::may_hide_workflows)));
        let problems: Vec<_> = suspects
            .into_iter()
            .map(|id| &self.files[id])
            .filter(|file| file.is_own())
            .flat_map(|file| self.flaws(file).into_iter().map(|flaw| file.problem(flaw)))
            .take(limits::MAX_PROBLEMS)
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    fn flaws(&self, file: &File) -> BTreeSet<At> {
        let mut flaws = BTreeSet::from_iter(file.unit.linkage.flaws.iter().cloned());
        for (import, target) in file.sure_imports() {
            match target {
                Target::Sdk => {}
                Target::Unusable(_) if import.optional => {}
                Target::Refused(why) | Target::Unusable(why) => {
                    flaws.extend([At { offset: import.specifier.offset, text: why.clone() }])
                }
                Target::File(id) => {
                    let missing = import.names.iter().filter(|name| !self.may_export(*id, &name.text));
                    flaws.extend(missing.map(|name| not_exported(&self.files[*id], name)));
                }
            }
        }
        flaws
    }

    fn may_export(&self, id: FileId, name: &str) -> bool {
        // `export *` passes on all but the default.
        let passed_on = |id: FileId| {
            let imports = self.files[id].imports().filter(move |(import, _)| import.exports_all && name != "default");
            imports.map(|(_, target)| target.file())
        };
        reach([id], |id| passed_on(id).flatten()).into_iter().any(|id| {
            let unit = &self.files[id].unit;
            let is_unknown = !unit.is_compiled() || unit.is_common_js();
            is_unknown || unit.linkage.exports.contains(name) || passed_on(id).any(|file| file.is_none())
        })
    }

    pub fn with_imports(&self, roots: impl IntoIterator<Item = FileId>) -> BTreeSet<FileId> {
        reach(roots, |id| self.files[id].sure_imports().filter_map(|(_, target)| target.file()))
    }

    fn select(&self, wanted: impl Fn(&File<'a>) -> bool) -> impl Iterator<Item = FileId> {
        (0..self.files.len()).filter(move |id| wanted(&self.files[*id]))
    }
}

fn not_exported(file: &File, name: &At) -> At {
    let remedy = match file.kind {
        Kind::Json => "a JSON file has only a default export",
        _ if !file.is_own() => "check the name or, if it is a type, mark it with \"type\" here",
        _ => "export it there or, if it is a type, mark it with \"type\" here",
    };
    At { offset: name.offset, text: format!("{} does not export {:?}; {remedy}", file.path, name.text) }
}

/// The roots and all that `next` leads to from them.
pub fn reach<I: Iterator<Item = FileId>>(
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
