//! Joins compiled files by their imports, to find the entries, their problems and their bundles.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use stepwell_model::bundle::{Bundle, Module, Problem, Sources};

use crate::linkage::{At, Import};
use crate::paths::{self, Kind, SDK};
use crate::unit::{Outcome, Unit};
use crate::{limits, places};

/// An index into the graph's files, which are sorted by path.
type FileId = usize;

pub struct Graph<'a> {
    files: Vec<File<'a>>,
}

struct File<'a> {
    path: &'a str,
    kind: Kind,
    unit: Unit,
    /// One for each of the unit's imports.
    targets: Vec<Target>,
    importers: Vec<FileId>,
}

enum Target {
    Sdk,
    File(FileId),
    Refused(String),
}

impl Target {
    fn file(&self) -> Option<FileId> {
        if let Target::File(id) = self { Some(*id) } else { None }
    }
}

impl File<'_> {
    fn imports(&self) -> impl Iterator<Item = (&Import, &Target)> {
        self.unit.linkage.imports.iter().zip(&self.targets)
    }

    /// A broken file's imports may be for types only, so they are not followed.
    fn sure_imports(&self) -> impl Iterator<Item = (&Import, &Target)> {
        self.imports().filter(|_| self.unit.is_compiled())
    }

    fn may_hide_workflows(&self) -> bool {
        let mentions_sdk = || ['"', '\'', '`'].iter().any(|q| self.unit.text.contains(&format!("{q}{SDK}{q}")));
        let is_unparsed_script = self.kind != Kind::Json && matches!(self.unit.outcome, Outcome::BadSyntax);
        is_unparsed_script && (!self.importers.is_empty() || mentions_sdk())
    }
}

impl<'a> Graph<'a> {
    pub fn new(sources: &'a Sources) -> Graph<'a> {
        let known: Vec<_> =
            sources.iter().filter_map(|(path, text)| Some((path.as_str(), Kind::of(path)?, text))).collect();
        let find = |path: &str| known.binary_search_by_key(&path, |(path, ..)| path).ok();
        let mut files = Vec::new();
        let mut importers = vec![Vec::new(); known.len()];
        for (id, &(path, kind, text)) in known.iter().enumerate() {
            let unit = Unit::new(path, kind, text);
            let targets = Vec::from_iter(unit.linkage.imports.iter().map(|import| match &*import.specifier.text {
                SDK => Target::Sdk,
                specifier => paths::resolve(path, specifier, find).map_or_else(Target::Refused, Target::File),
            }));
            targets.iter().filter_map(Target::file).for_each(|target| importers[target].push(id));
            files.push(File { path, kind, unit, targets, importers: Vec::new() });
        }
        files.iter_mut().zip(importers).for_each(|(file, importers)| file.importers = importers);
        Graph { files }
    }

    pub fn entries(&self) -> BTreeSet<FileId> {
        let direct = self.select(|file| file.targets.iter().any(|target| matches!(target, Target::Sdk)));
        reach(direct, |id| self.files[id].importers.iter().copied())
    }

    /// Finds the problems of the files that matter to workflows.
    pub fn check(&self, entries: &BTreeSet<FileId>) -> Result<(), Vec<Problem>> {
        let suspects = self.with_imports(entries.iter().copied().chain(self.select(File::may_hide_workflows)));
        let problems: Vec<_> = suspects
            .into_iter()
            .map(|id| &self.files[id])
            .flat_map(|file| {
                self.flaws(file).into_iter().map(|flaw| Problem {
                    file: file.path.into(),
                    place: Some(places::locate(&file.unit.text, flaw.offset)),
                    message: flaw.text,
                })
            })
            .take(limits::MAX_PROBLEMS)
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    /// For entries that passed `check`.
    pub fn bundles(&self, entries: &BTreeSet<FileId>) -> Result<Vec<Bundle>, Problem> {
        let members = |entry: &FileId| self.with_imports([*entry]).into_iter().map(|id| &self.files[id]);
        limits::check_bundled(entries.iter().flat_map(members).map(|file| file.unit.text.len()))?;
        Ok(entries.iter().map(|entry| self.bundle(self.files[*entry].path, members(entry))).collect())
    }

    fn bundle<'f>(&self, entry: &str, members: impl Iterator<Item = &'f File<'f>>) -> Bundle {
        let mut hash = Sha256::new();
        let mut absorb = |text: &str| {
            hash.update((text.len() as u64).to_be_bytes());
            hash.update(text);
        };
        // Entries that import each other have the same files.
        absorb(entry);
        let mut modules = BTreeMap::new();
        for file in members {
            absorb(file.path);
            absorb(&file.unit.text);
            modules.insert(file.path.into(), self.module(file));
        }
        Bundle { entry: entry.into(), modules, source_hash: hex::encode(hash.finalize()) }
    }

    fn module(&self, file: &File) -> Module {
        let Outcome::Compiled { code, places } = &file.unit.outcome else {
            unreachable!("a file that is not compiled has a flaw");
        };
        let imports = file.imports().filter_map(|(import, target)| {
            Some((import.specifier.text.clone(), self.files[target.file()?].path.into()))
        });
        Module { code: code.clone(), imports: imports.collect(), places: places.clone() }
    }

    fn flaws(&self, file: &File) -> BTreeSet<At> {
        let mut flaws = BTreeSet::from_iter(file.unit.linkage.flaws.iter().cloned());
        for (import, target) in file.sure_imports() {
            match target {
                Target::Sdk => {}
                Target::Refused(why) => flaws.extend([At { offset: import.specifier.offset, text: why.clone() }]),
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
            !unit.is_compiled() || unit.linkage.exports.contains(name) || passed_on(id).any(|file| file.is_none())
        })
    }

    fn with_imports(&self, roots: impl IntoIterator<Item = FileId>) -> BTreeSet<FileId> {
        reach(roots, |id| self.files[id].sure_imports().filter_map(|(_, target)| target.file()))
    }

    fn select(&self, wanted: impl Fn(&File<'a>) -> bool) -> impl Iterator<Item = FileId> {
        (0..self.files.len()).filter(move |id| wanted(&self.files[*id]))
    }
}

fn not_exported(file: &File, name: &At) -> At {
    let remedy = match file.kind {
        Kind::Json => "a JSON file has only a default export",
        _ => "export it there or, if it is a type, mark it with \"type\" here",
    };
    At { offset: name.offset, text: format!("{} does not export {:?}; {remedy}", file.path, name.text) }
}

/// The roots and all that `next` leads to from them.
fn reach<I: Iterator<Item = FileId>>(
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
