//! From a flow's file to its bundle.

mod containers;
mod definition;
mod fault;
mod fields;
mod names;
mod script;
mod snippets;
mod steps;
#[cfg(test)]
mod tests;
mod work;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use stepwell_model::bundle::{Bundle, FlowFile, Module, Problem};
use stepwell_model::time::Span;
use stepwell_model::{MIB, Name, codec};

use self::fault::{Fault, File};
use self::fields::Fields;
use crate::plan::{Flow, Snippet, Work};

const FILE_BYTES_MAX: usize = MIB / 2;
const FAULTS_MAX: usize = 20;
/// For the caller of a webhook whose flow responds.
const RESPONSE_WAIT: Span = Span(std::time::Duration::from_secs(30));

struct Reader<'a> {
    file: &'a File<'a>,
    names: names::Names,
    snippets: Vec<Snippet>,
    functions: snippets::Functions,
    works: Vec<Work>,
    /// While a work is read, those that it needs.
    secrets: Option<BTreeSet<Name>>,
    /// Whether what is being read belongs to one call of a step.
    has_key: bool,
    changes_something: bool,
    step_defaults: stepwell_model::StepDefaults,
    /// How many steps of each kind there are so far.
    kinds: BTreeMap<String, usize>,
    unnamed: Option<stepwell_model::Digest>,
    faults: Vec<Fault>,
}

/// Deeply nested JavaScript can overflow the stack, so an untrusted file belongs in a process of its own.
pub fn compile(path: &str, source: &str) -> Result<Bundle, Vec<Problem>> {
    if source.len() > FILE_BYTES_MAX {
        let message = format!("limit flowBytes={FILE_BYTES_MAX} was reached by {} bytes", source.len());
        return Err(vec![Problem::new(path, None, message)]);
    }
    let text = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let file = File::new(path, &text);
    let (flow, module) = read(&file).map_err(|mut faults| {
        faults.sort_by_key(|fault| fault.at);
        faults.into_iter().take(FAULTS_MAX).map(|fault| file.problem(fault)).collect::<Vec<_>>()
    })?;
    let source_hash = hex::encode(Sha256::digest([path, "\0", &text].concat()));
    let flow = Some(FlowFile { plan: codec::encode(&flow), text });
    Ok(Bundle { entry: path.to_owned(), modules: [(path.to_owned(), module)].into(), source_hash, flow })
}

fn read(file: &File) -> Result<(Flow, Module), Vec<Fault>> {
    // YAML would take a NaN or a word without quotes for text.
    if let Some(Err(error)) = file
        .path
        .to_ascii_lowercase()
        .ends_with(".json")
        .then(|| serde_json::from_str::<&serde_json::value::RawValue>(file.text))
    {
        let before: usize = file.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        return Err(vec![Fault::new(
            before + error.column().saturating_sub(1),
            format!("this is not valid JSON: {error}"),
        )]);
    }
    let root = yaml::parse(file.text).map_err(|fault| vec![fault])?;
    let mut fields = Fields::of(&root, "flow").map_err(|fault| vec![fault])?;
    let (snippets, works, secrets, has_key, changes_something, kinds, unnamed, faults) = Default::default();
    let (names, functions) = (names::Names::new(), snippets::Functions::new());
    let step_defaults = work::step_defaults(&root).map_err(|fault| vec![fault])?;
    let mut reader = Reader {
        file,
        step_defaults,
        names,
        snippets,
        functions,
        works,
        secrets,
        has_key,
        changes_something,
        kinds,
        unnamed,
        faults,
    };

    let steps = fields.need("steps").and_then(|steps| reader.steps(steps));
    let output = reader.optional(fields.take("output"));
    let definition = definition::read(file.path, &root, fields.take_rest());
    let Reader { names, snippets, functions, works, changes_something, kinds, unnamed, mut faults, .. } = reader;
    // A faulty step hides the steps inside it.
    if faults.is_empty() {
        faults.extend(names.check_early().take(FAULTS_MAX));
    }
    match (steps, output, definition) {
        (Ok(steps), Ok(output), Ok(mut definition)) if faults.is_empty() => {
            definition.read_only |= !changes_something;
            definition.unnamed_steps = unnamed;
            definition.listens = kinds.contains_key("waitForEvent");
            if let Some(webhook) = definition.webhook.as_mut().filter(|_| kinds.contains_key("respond")) {
                webhook.wait.get_or_insert(RESPONSE_WAIT);
            }
            let (file, is_read) = (file.path.to_owned(), names.is_read);
            Ok((Flow { definition, file, steps, output, works, snippets, is_read }, functions.finish()))
        }
        (steps, output, definition) => {
            Err(faults.into_iter().chain(steps.err()).chain(output.err()).chain(definition.err()).collect())
        }
    }
}

#[test]
fn a_garbled_flow_compiles_or_has_its_problems_placed() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/flows")).unwrap();
    let mut paths = Vec::from_iter(
        examples.map(|entry| entry.unwrap().path()).filter(|path| path.to_string_lossy().ends_with(".flow.yaml")),
    );
    paths.sort();
    let samples = Vec::from_iter(paths.iter().map(|path| std::fs::read(path).unwrap()));
    stepwell_fuzz::fuzz(&samples, |bytes| {
        let compiled = compile("f.flow.yaml", &String::from_utf8_lossy(bytes));
        compiled.inspect_err(|problems| assert!(problems[0].to_string().starts_with("f.flow.yaml"))).is_ok()
    });
}

#[test]
fn the_plan_of_the_deepest_flow_can_be_read_again() {
    for (before, after) in
        [("{parallel: [", "]}"), ("{delay: 1s, onError: [", "]}"), ("{switch: [{if: 'true', steps: [", "]}]}")]
    {
        let nested = |depth| {
            compile("f.flow.yaml", &format!("steps: [{}{{set: 1}}{}]", before.repeat(depth), after.repeat(depth)))
        };
        let check = move || {
            let deepest = (1..).map_while(|depth| nested(depth).ok()).last().unwrap();
            stepwell_model::codec::decode::<crate::Flow>(&deepest.flow.unwrap().plan).map(drop).unwrap();
        };
        std::thread::Builder::new().stack_size(64 << 20).spawn(check).unwrap().join().unwrap();
    }
}
