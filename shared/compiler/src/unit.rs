//! Compiles one file, knowing nothing of the others.

use std::path::Path;

use oxc::allocator::Allocator;
use oxc::codegen::{Codegen, CodegenOptions, CommentOptions};
use oxc::diagnostics::OxcDiagnostic;
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::{Scoping, SemanticBuilder};
use oxc::span::SourceType;
use oxc::syntax::module_record::{ExportLocalName, ModuleRecord};
use oxc::transformer::{Module, TransformOptions, Transformer};
use serde_json::Value;
use serde_json::value::RawValue;
use stepwell_model::bundle::Place;

use crate::linkage::{At, Import, Linkage};
use crate::packages;
use crate::paths::{self, Kind};
use crate::places;

pub struct Unit {
    /// The source, with no byte order mark and only `\n` for line ends.
    pub text: String,
    pub outcome: Outcome,
    pub linkage: Linkage,
}

/// Unless a file is compiled, its exports are unknown and its imports are a guess.
pub enum Outcome {
    Compiled {
        code: String,
        places: Vec<(Place, Place)>,
    },
    /// A package's file that is still to be wrapped, with the imports that go after the wrapper.
    CommonJs {
        body: String,
        globals: String,
    },
    BadSyntax,
    BadSemantics,
}

impl Unit {
    pub fn new(path: &str, kind: Kind, source: &str) -> Unit {
        let text = source.strip_prefix('\u{feff}').unwrap_or(source).replace("\r\n", "\n").replace('\r', "\n");
        let (outcome, linkage) = match kind {
            Kind::TypeScript => script(path, SourceType::ts().with_module(true), &text),
            Kind::JavaScript if paths::is_packaged(path) => packages::script::prepare(path, &text),
            Kind::JavaScript => script(path, SourceType::mjs(), &text),
            Kind::Json => json(path, &text),
        };
        Unit { text, outcome, linkage }
    }

    pub fn is_compiled(&self) -> bool {
        matches!(self.outcome, Outcome::Compiled { .. } | Outcome::CommonJs { .. })
    }

    pub fn is_common_js(&self) -> bool {
        matches!(self.outcome, Outcome::CommonJs { .. })
    }
}

fn script(path: &str, source_type: SourceType, text: &str) -> (Outcome, Linkage) {
    let allocator = Allocator::default();
    let options = ParseOptions { parse_regular_expression: true, ..ParseOptions::default() };
    let parsed = Parser::new(&allocator, text, source_type).with_options(options).parse();
    if !parsed.diagnostics.is_empty() {
        return (Outcome::BadSyntax, salvage(text, &parsed.module_record, &parsed.diagnostics));
    }
    let mut program = parsed.program;

    let analysed = SemanticBuilder::new_compiler().with_enum_eval(true).build(&program);
    if !analysed.diagnostics.is_empty() {
        return (Outcome::BadSemantics, salvage(text, &parsed.module_record, &analysed.diagnostics));
    }
    let scoping = analysed.semantic.into_scoping();
    let undefined = undefined_exports(&parsed.module_record, &scoping);

    let mut options = TransformOptions::default();
    options.env.module = Module::Esm;
    let transformed = Transformer::new(&allocator, Path::new(path), &options).build_with_scoping(scoping, &mut program);
    let mut linkage = Linkage::take_from(&mut program);
    // Its warnings count too: each stands for output that would misbehave.
    linkage.flaws.extend(transformed.diagnostics.iter().map(flaw).chain(undefined));

    let options = CodegenOptions {
        comments: CommentOptions::disabled(),
        source_map_path: Some(path.into()),
        ..CodegenOptions::default()
    };
    let printed = Codegen::new().with_options(options).build(&program);
    let tokens = printed.map.iter().flat_map(|map| map.get_tokens());
    let pairs = tokens.map(|at| [(at.get_dst_line(), at.get_dst_col()), (at.get_src_line(), at.get_src_col())]);
    let places = places::from_source_map(&printed.code, pairs);
    (Outcome::Compiled { code: printed.code, places }, linkage)
}

/// The semantic check finds these in JavaScript only.
fn undefined_exports(record: &ModuleRecord, scoping: &Scoping) -> Vec<At> {
    let undefined = record.local_export_entries.iter().filter_map(|entry| match &entry.local_name {
        ExportLocalName::Name(local) if !entry.is_type && scoping.get_root_binding(local.name.into()).is_none() => {
            Some(At::new(local.span, format!("{:?} is exported but not defined in this file", local.name.as_str())))
        }
        _ => None,
    });
    undefined.collect()
}

/// Keeps the imports that the parser saw, so that a broken workflow file is reported and not taken for a bystander.
fn salvage(text: &str, record: &ModuleRecord, diagnostics: &[OxcDiagnostic]) -> Linkage {
    let declared = record.requested_modules.iter().filter_map(|(specifier, requests)| {
        let request = requests.iter().find(|request| !request.is_type)?;
        Some(At::new(request.span, specifier))
    });
    let dynamic = record.dynamic_imports.iter().map(|import| import.module_request);
    let dynamic = dynamic.map(|span| At::new(span, span.source_text(text).trim_matches(['"', '\'', '`'])));
    let imports = declared.chain(dynamic).map(Import::of);
    Linkage { imports: imports.collect(), flaws: diagnostics.iter().map(flaw).collect(), ..Linkage::default() }
}

pub fn flaw(diagnostic: &OxcDiagnostic) -> At {
    // Without a primary label, the last is the offender and the others are what it clashes with.
    let label = diagnostic.labels.iter().max_by_key(|label| (label.primary(), label.offset()));
    let mut text = diagnostic.message.to_string();
    if let Some(help) = &diagnostic.help {
        text = format!("{}. {}", text.trim_end_matches('.'), Vec::from_iter(help.split_whitespace()).join(" "));
    }
    At { offset: label.map_or(0, |label| label.offset()), text }
}

fn json(path: &str, text: &str) -> (Outcome, Linkage) {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => {
            // As an object literal, a "__proto__" key would set the prototype.
            let value = format!("JSON.parse({})", Value::from(text));
            if paths::is_packaged(path) {
                let body = format!("module.exports = {value};");
                return (Outcome::CommonJs { body, globals: String::new() }, Linkage::default());
            }
            let code = format!("export default {value};\n");
            let linkage = Linkage { exports: ["default".into()].into(), ..Linkage::default() };
            (Outcome::Compiled { code, places: Vec::new() }, linkage)
        }
        Err(error) => {
            let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            let flaw = At { offset: offset as u32, text: format!("not valid JSON: {cause}") };
            (Outcome::BadSyntax, Linkage { flaws: vec![flaw], ..Linkage::default() })
        }
    }
}
