//! Compiles a flow's file to a bundle.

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
/// How long the caller of a webhook waits by default if the flow has a `respond` step.
const RESPONSE_WAIT: Span = Span(std::time::Duration::from_secs(30));

/// Builds the plan and the JavaScript module while it reads the steps.
struct Reader<'a> {
    file: &'a File<'a>,
    names: names::Names,
    snippets: Vec<Snippet>,
    functions: snippets::Functions,
    works: Vec<Work>,
    /// The secrets that the work being read needs. It is `None` where secrets cannot be used.
    secrets: Option<BTreeSet<Name>>,
    /// Whether the expressions being read belong to one call of a step, and so can use `idempotencyKey`.
    has_key: bool,
    has_side_effects: bool,
    step_defaults: stepwell_model::StepDefaults,
    /// The number of steps of each kind so far.
    kinds: BTreeMap<String, usize>,
    /// A digest of the generated ids of the steps that have no `id`.
    unnamed: Option<stepwell_model::Digest>,
    faults: Vec<Fault>,
}

/// Compiles a flow's file. Deeply nested JavaScript can overflow the stack, so an untrusted file must be compiled in a
/// separate process.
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
    // A JSON file is checked as JSON first, because YAML would accept a NaN or an unquoted word as text.
    if file.path.to_ascii_lowercase().ends_with(".json")
        && let Err(error) = serde_json::from_str::<&serde_json::value::RawValue>(file.text)
    {
        let before: usize = file.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        return Err(vec![Fault::new(
            before + error.column().saturating_sub(1),
            format!("this is not valid JSON: {error}"),
        )]);
    }
    let root = yaml::parse(file.text).map_err(|fault| vec![fault])?;
    let mut fields = Fields::of(&root, "flow").map_err(|fault| vec![fault])?;
    let step_defaults = work::step_defaults(&root).map_err(|fault| vec![fault])?;
    let mut reader = Reader {
        file,
        step_defaults,
        names: names::Names::new(),
        snippets: Vec::new(),
        functions: snippets::Functions::new(),
        works: Vec::new(),
        secrets: None,
        has_key: false,
        has_side_effects: false,
        kinds: BTreeMap::new(),
        unnamed: None,
        faults: Vec::new(),
    };

    let steps = fields.require("steps").and_then(|steps| reader.steps(steps));
    let output = reader.optional(fields.take("output"));
    let definition = definition::read(file.path, &root, fields.take_rest());
    let Reader { names, snippets, functions, works, has_side_effects, kinds, unnamed, mut faults, .. } = reader;
    // The steps inside a faulty step are never declared, so references to them would be reported wrongly.
    if faults.is_empty() {
        faults.extend(names.check_forward_references().take(FAULTS_MAX));
    }
    match (steps, output, definition) {
        (Ok(steps), Ok(output), Ok(mut definition)) if faults.is_empty() => {
            if !has_side_effects {
                definition.read_only = true;
            }
            definition.unnamed_steps = unnamed;
            definition.listens = kinds.contains_key("waitForEvent");
            if kinds.contains_key("respond")
                && let Some(webhook) = &mut definition.webhook
            {
                webhook.wait.get_or_insert(RESPONSE_WAIT);
            }
            let file = file.path.to_owned();
            let is_read = names.is_read;
            Ok((Flow { definition, file, steps, output, works, snippets, is_read }, functions.finish()))
        }
        (steps, output, definition) => {
            Err(faults.into_iter().chain(steps.err()).chain(output.err()).chain(definition.err()).collect())
        }
    }
}

#[test]
fn a_garbled_flow_compiles_or_has_problems_that_name_its_file() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/flows")).unwrap();
    let mut paths = Vec::from_iter(
        examples.map(|entry| entry.unwrap().path()).filter(|path| path.to_string_lossy().ends_with(".flow.yaml")),
    );
    paths.sort();
    let samples = Vec::from_iter(paths.iter().map(|path| std::fs::read(path).unwrap()));
    stepwell_fuzz::fuzz(&samples, |bytes| {
        let compiled = compile("f.flow.yaml", &String::from_utf8_lossy(bytes));
        if let Err(problems) = &compiled {
            assert!(problems[0].to_string().starts_with("f.flow.yaml"));
        }
        compiled.is_ok()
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
