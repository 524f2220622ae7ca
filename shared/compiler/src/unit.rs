//! Compiles one file, independently of all other files.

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
use stepwell_model::bundle::SourceLocation;

use crate::linkage::{Import, Linkage, TextAtOffset};
use crate::locations;
use crate::packages;
use crate::paths::{self, Kind};

/// One source file and the result of compiling it.
pub struct Unit {
    /// The source text, without a byte order mark and with every line ending normalized to `\n`.
    pub text: String,
    pub outcome: Outcome,
    pub linkage: Linkage,
}

/// The result of compiling a file. If compilation failed, the file's exports are unknown and its imports are a guess.
pub enum Outcome {
    Compiled {
        code: String,
        source_map: Vec<(SourceLocation, SourceLocation)>,
    },
    /// A package's CommonJS file that still has to be wrapped. `globals` holds the imports that follow the wrapper.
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
        return (Outcome::BadSyntax, linkage_of_broken_file(text, &parsed.module_record, &parsed.diagnostics));
    }
    let mut program = parsed.program;

    let analysed = SemanticBuilder::new_compiler().with_enum_eval(true).build(&program);
    if !analysed.diagnostics.is_empty() {
        return (Outcome::BadSemantics, linkage_of_broken_file(text, &parsed.module_record, &analysed.diagnostics));
    }
    let scoping = analysed.semantic.into_scoping();
    let undefined = undefined_exports(&parsed.module_record, &scoping);

    let mut options = TransformOptions::default();
    options.env.module = Module::Esm;
    let transformed = Transformer::new(&allocator, Path::new(path), &options).build_with_scoping(scoping, &mut program);
    let mut linkage = Linkage::take_from(&mut program);
    // The transformer's warnings count as errors, because each warning means that the output would misbehave.
    linkage.errors.extend(transformed.diagnostics.iter().map(error_from_diagnostic).chain(undefined));

    let options = CodegenOptions {
        comments: CommentOptions::disabled(),
        source_map_path: Some(path.into()),
        ..CodegenOptions::default()
    };
    let printed = Codegen::new().with_options(options).build(&program);
    let tokens = printed.map.iter().flat_map(|map| map.get_tokens());
    let pairs = tokens.map(|at| [(at.get_dst_line(), at.get_dst_col()), (at.get_src_line(), at.get_src_col())]);
    let source_map = locations::from_source_map(&printed.code, pairs);
    (Outcome::Compiled { code: printed.code, source_map }, linkage)
}

/// Returns an error for each export of an undefined name. The semantic check of oxc finds such exports only in
/// JavaScript, not in TypeScript.
fn undefined_exports(record: &ModuleRecord, scoping: &Scoping) -> Vec<TextAtOffset> {
    let undefined = record.local_export_entries.iter().filter_map(|entry| match &entry.local_name {
        ExportLocalName::Name(local) if !entry.is_type && scoping.get_root_binding(local.name.into()).is_none() => {
            Some(TextAtOffset::new(
                local.span,
                format!("{:?} is exported but not defined in this file", local.name.as_str()),
            ))
        }
        _ => None,
    });
    undefined.collect()
}

/// Returns the errors and the imports that the parser saw. With its imports, a broken workflow file is reported rather
/// than mistaken for an unrelated file.
fn linkage_of_broken_file(text: &str, record: &ModuleRecord, diagnostics: &[OxcDiagnostic]) -> Linkage {
    let declared = record.requested_modules.iter().filter_map(|(specifier, requests)| {
        let request = requests.iter().find(|request| !request.is_type)?;
        Some(TextAtOffset::new(request.span, specifier))
    });
    let dynamic = record.dynamic_imports.iter().map(|import| import.module_request);
    let dynamic = dynamic.map(|span| TextAtOffset::new(span, span.source_text(text).trim_matches(['"', '\'', '`'])));
    let imports = declared.chain(dynamic).map(Import::of);
    Linkage {
        imports: imports.collect(),
        errors: diagnostics.iter().map(error_from_diagnostic).collect(),
        ..Linkage::default()
    }
}

pub fn error_from_diagnostic(diagnostic: &OxcDiagnostic) -> TextAtOffset {
    // If no label is primary, the last label marks the offending code, and the others mark what it conflicts with.
    let label = diagnostic.labels.iter().max_by_key(|label| (label.primary(), label.offset()));
    let mut text = diagnostic.message.to_string();
    if let Some(help) = &diagnostic.help {
        text = format!("{}. {}", text.trim_end_matches('.'), Vec::from_iter(help.split_whitespace()).join(" "));
    }
    TextAtOffset { offset: label.map_or(0, |label| label.offset()), text }
}

fn json(path: &str, text: &str) -> (Outcome, Linkage) {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => {
            // The text goes through `JSON.parse`, because in an object literal a "__proto__" key would set the
            // prototype.
            let value = format!("JSON.parse({})", Value::from(text));
            if paths::is_packaged(path) {
                let body = format!("module.exports = {value};");
                return (Outcome::CommonJs { body, globals: String::new() }, Linkage::default());
            }
            let code = format!("export default {value};\n");
            let linkage = Linkage { exports: ["default".into()].into(), ..Linkage::default() };
            (Outcome::Compiled { code, source_map: Vec::new() }, linkage)
        }
        Err(error) => {
            let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            let syntax_error = TextAtOffset { offset: offset as u32, text: format!("not valid JSON: {cause}") };
            (Outcome::BadSyntax, Linkage { errors: vec![syntax_error], ..Linkage::default() })
        }
    }
}
