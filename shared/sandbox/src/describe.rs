//! Evaluates a project's bundles to find the workflows that they export.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use serde::Deserialize;
use stepwell_model::bundle::{Build, Bundle, Problem};
use stepwell_model::{Definition, Failure, Limits};

use crate::sandbox::call;
use crate::{Program, Sandbox};

#[derive(Deserialize)]
struct Exported {
    /// The workflow's options, as JSON text.
    options: String,
    /// The stack trace of the call that defined the workflow.
    site: String,
}

/// Returns a build for each bundle that has workflows. A workflow that several files export belongs to the smallest
/// bundle, so that its version changes as seldom as possible.
///
/// `declared` returns a bundle's workflow if that is defined outside its JavaScript. The JavaScript must still load.
pub fn describe(
    mut bundles: Vec<Bundle>,
    limits: &Arc<Limits>,
    declared: impl Fn(&Bundle) -> Option<Definition>,
) -> Result<Vec<Build>, Vec<Problem>> {
    bundles.sort_by_key(|bundle| bundle.modules.len());
    let mut builds = Vec::new();
    let mut problems = Vec::new();
    let mut sites = BTreeMap::new();
    for bundle in bundles {
        let program = Program::new(bundle);
        let mut workflows = Vec::new();
        let definitions = evaluate(&program, limits, declared(&program.bundle)).unwrap_or_else(|problem| {
            // A faulty file is reported by every entry that imports it.
            if !problems.contains(&problem) {
                problems.push(problem);
            }
            Vec::new()
        });
        let listens = program.bundle.modules.values().any(|module| module.code.contains("waitForEvent"));
        for (definition, site) in definitions {
            let name = definition.name.clone();
            let origin = problem_at(&program, &site, String::new());
            match sites.entry(name.clone()) {
                Entry::Vacant(vacant) => {
                    vacant.insert((site, origin.file));
                    workflows.push(Definition { listens: listens || definition.listens, ..definition });
                }
                Entry::Occupied(first) if first.get().0 != site => {
                    let message = format!("there is another workflow named {name:?}, in {}", first.get().1);
                    problems.push(Problem { message, ..origin });
                }
                Entry::Occupied(_) => {}
            }
        }
        if !workflows.is_empty() {
            builds.push(Build { bundle: program.bundle.clone(), workflows });
        }
    }
    if problems.is_empty() { Ok(builds) } else { Err(problems) }
}

/// Loads the program, and returns the definition of each workflow with the site at which it was defined.
fn evaluate(
    program: &Arc<Program>,
    limits: &Arc<Limits>,
    declared: Option<Definition>,
) -> Result<Vec<(Definition, String)>, Problem> {
    let without_location = |failure: Failure| problem_at(program, "", failure.message);
    let mut sandbox = Sandbox::empty(program, limits, Arc::default()).map_err(without_location)?;
    let loaded = sandbox.load_without_run();
    if let Some(failure) = sandbox.inner.failure() {
        return Err(without_location(failure));
    }
    loaded.map_err(|error| {
        problem_at(program, error.stack.as_deref().unwrap_or_default(), format!("{}: {}", error.name, error.message))
    })?;
    if let Some(definition) = declared {
        return Ok(vec![(definition, program.bundle.entry.clone())]);
    }
    let json = sandbox.context.with(|ctx| call::<String>(&ctx, "describe", ()).unwrap_or_default());
    let exported: Vec<Exported> = serde_json::from_str(&json)
        .map_err(|_| problem_at(program, "", "its workflows cannot be listed".to_owned()))?;
    let parse = |Exported { options, site }| {
        let definition = Definition::parse(&options)
            .and_then(|parsed| stepwell_checks::validate_definition(&parsed).map(|()| parsed));
        Ok((definition.map_err(|message| problem_at(program, &site, message))?, site))
    };
    exported.into_iter().map(parse).collect()
}

fn problem_at(program: &Program, trace: &str, message: String) -> Problem {
    match program.origin(trace) {
        Some((file, location)) => Problem::new(file, Some(location), message),
        None => Problem::new(&program.bundle.entry, None, message),
    }
}
