//! Turns a project's TypeScript files and flows into bundles of JavaScript modules.

mod bundling;
mod graph;
mod limits;
mod linkage;
mod locations;
mod misnamed;
mod packages;
mod paths;
mod project;
#[cfg(test)]
mod tests;
mod unit;

use stepwell_model::bundle::{Bundle, Problem, Sources, is_flow};

pub use limits::{MAX_BUNDLED_BYTES, MAX_BYTES, MAX_FILES};
pub use misnamed::misnamed_files;
pub use packages::gather::add_packages;
pub use packages::watch::{ConsultedPaths, FileStamps};
pub use project::{is_test, read_own_files, read_own_files_with_tests};

use crate::packages::links::{self, Link};

/// Returns one bundle for each flow, and one for each script that imports `stepwell` at run time, directly or through
/// other files of the project.
///
/// Deeply nested source text can overflow the stack, so compile untrusted sources in a separate process.
pub fn compile(sources: &Sources) -> Result<Vec<Bundle>, Vec<Problem>> {
    limits::check(sources.len(), sources.values().map(String::len).sum()).map_err(|problem| vec![problem])?;
    let bad_paths = sources.keys().filter_map(|path| paths::check(path).err());
    // Only a direct caller of the API can send misnamed files, and that caller would not otherwise learn that the files
    // are ignored.
    let unread = sources.iter().filter(|(path, _)| paths::Kind::of(path).is_none());
    let misnamed = unread.filter_map(|(path, text)| misnamed::check(path, text));
    let refused: Vec<_> = bad_paths.chain(misnamed).take(limits::MAX_PROBLEMS).collect();
    if !refused.is_empty() {
        return Err(refused);
    }
    let mut results: Vec<_> = (sources.iter().filter(|(path, _)| is_flow(path)))
        .map(|(path, text)| stepwell_flow::compile(path, text).map(|bundle| vec![bundle]))
        .collect();
    results.push(compile_scripts(sources));
    let problems = results.iter().filter_map(|result| result.as_ref().err()).flatten();
    let problems: Vec<Problem> = problems.take(limits::MAX_PROBLEMS).cloned().collect();
    if !problems.is_empty() {
        return Err(problems);
    }
    Ok(results.into_iter().flatten().flatten().collect())
}

fn compile_scripts(sources: &Sources) -> Result<Vec<Bundle>, Vec<Problem>> {
    let links = links::read(sources).map_err(|problem| vec![problem])?;
    let graph = graph::Graph::new(sources, |importer, import| {
        Some(match links.get(importer)?.imports.get(&import.specifier.text)? {
            Link::File(path) => Ok(path.clone()),
            Link::Refused(reason) => Err(reason.clone()),
        })
    });
    let entries = graph.entries();
    graph.check(&entries)?;
    bundling::bundles(&graph, &links, &entries).map_err(|problem| vec![problem])
}

/// The file name that is reported for a problem of the whole project.
const WHOLE_PROJECT: &str = ".";

fn problem(file: impl ToString, message: impl ToString) -> Problem {
    Problem::new(file, None, message)
}
