//! Walks a script once, after its types are stripped, to find its imports, its exports and any syntax that the sandbox
//! cannot run.

use std::collections::{BTreeSet, HashMap};

use oxc::allocator::ArenaBox;
use oxc::ast::ast::*;
use oxc::ast_visit::{VisitMut, walk_mut};
use oxc::span::GetSpan;

/// A name, a specifier or an error message, with the byte offset in the file's text that it refers to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TextAtOffset {
    pub offset: u32,
    pub text: String,
}

impl TextAtOffset {
    pub fn new(span: Span, text: impl ToString) -> TextAtOffset {
        TextAtOffset { offset: span.start, text: text.to_string() }
    }
}

/// One `import`, `export ... from`, `import()` or `require()` in a file.
pub struct Import {
    pub specifier: TextAtOffset,
    /// The exports that are imported by name.
    pub names: Vec<TextAtOffset>,
    /// Whether all exports are imported, as one object or with `export *`.
    pub takes_all: bool,
    /// The properties that the file reads from the namespace object of an `import * as`.
    pub members: BTreeSet<String>,
    /// Whether this is an `export *`, or its equivalent in CommonJS.
    pub exports_all: bool,
    pub by_require: bool,
    /// Whether the file can load even if this import fails.
    pub optional: bool,
}

impl Import {
    pub fn of(specifier: TextAtOffset) -> Import {
        Import {
            specifier,
            names: Vec::new(),
            takes_all: false,
            members: BTreeSet::new(),
            exports_all: false,
            by_require: false,
            optional: false,
        }
    }
}

/// The imports and exports of one file, and the errors that were found in the file.
#[derive(Default)]
pub struct Linkage {
    pub imports: Vec<Import>,
    pub exports: BTreeSet<String>,
    /// The error messages for the user.
    pub errors: Vec<TextAtOffset>,
    /// Maps the local name of each `import * as` to its index in `imports`.
    pub namespaces: HashMap<String, usize>,
}

impl Linkage {
    /// Collects the linkage of `program`. It also removes import attributes from `program`, because JSON files become
    /// ordinary modules.
    pub fn take_from(program: &mut Program) -> Linkage {
        let mut linkage = Linkage::default();
        linkage.visit_program(program);
        linkage
    }

    fn import(&mut self, source: &StringLiteral, with: &mut Option<ArenaBox<WithClause>>) -> &mut Import {
        for attribute in with.take().iter().flat_map(|clause| &clause.with_entries) {
            if attribute.key.as_arena_str() != "type" || attribute.value.value != "json" {
                self.errors
                    .push(TextAtOffset::new(attribute.span, "the only supported import attribute is type: \"json\""));
            }
        }
        self.imports.push_mut(Import::of(TextAtOffset::new(source.span, source.value)))
    }

    fn refuse_phase(&mut self, span: Span, phase: Option<ImportPhase>) {
        if phase.is_some() {
            self.errors
                .push(TextAtOffset::new(span, "deferred and source imports are not supported; use a plain import"));
        }
    }

    fn export(&mut self, specifiers: &[ExportSpecifier]) {
        self.exports.extend(specifiers.iter().map(|specifier| specifier.exported.name().to_string()));
    }
}

impl<'a> VisitMut<'a> for Linkage {
    fn visit_import_declaration(&mut self, node: &mut ImportDeclaration<'a>) {
        self.refuse_phase(node.span, node.phase);
        let names = node.specifiers.iter().flatten().filter_map(|specifier| match specifier {
            ImportDeclarationSpecifier::ImportSpecifier(named) => {
                Some(TextAtOffset::new(named.span, named.imported.name()))
            }
            ImportDeclarationSpecifier::ImportDefaultSpecifier(default) => {
                Some(TextAtOffset::new(default.span, "default"))
            }
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(_) => None,
        });
        let namespace = node.specifiers.iter().flatten().find_map(|specifier| match specifier {
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(all) => Some(all.local.name.to_string()),
            _ => None,
        });
        let import = self.import(&node.source, &mut node.with_clause);
        import.names.extend(names);
        import.takes_all = namespace.is_some();
        if let Some(name) = namespace {
            self.namespaces.insert(name, self.imports.len() - 1);
        }
    }

    fn visit_static_member_expression(&mut self, node: &mut StaticMemberExpression<'a>) {
        if let Expression::Identifier(object) = &node.object
            && let Some(&index) = self.namespaces.get(object.name.as_str())
        {
            self.imports[index].members.insert(node.property.name.to_string());
        }
        walk_mut::walk_static_member_expression(self, node);
    }

    fn visit_import_expression(&mut self, node: &mut ImportExpression<'a>) {
        self.refuse_phase(node.span, node.phase);
        node.options = None;
        let literal = match node.source.without_parentheses() {
            Expression::StringLiteral(string) => Some(string.value),
            Expression::TemplateLiteral(template) => template.single_quasi(),
            _ => None,
        };
        let span = node.source.span();
        match literal {
            Some(specifier) => self.imports.push(Import {
                takes_all: true,
                optional: true,
                ..Import::of(TextAtOffset::new(span, specifier))
            }),
            None => self
                .errors
                .push(TextAtOffset::new(span, "import() needs a string literal, so that its file can be deployed")),
        }
    }

    fn visit_export_from_declaration(&mut self, node: &mut ExportFromDeclaration<'a>) {
        self.export(&node.specifiers);
        let names = node.specifiers.iter().map(|specifier| TextAtOffset::new(specifier.span, specifier.local.name()));
        self.import(&node.source, &mut node.with_clause).names.extend(names);
    }

    fn visit_export_all_declaration(&mut self, node: &mut ExportAllDeclaration<'a>) {
        if let Some(exported) = &node.exported {
            self.exports.insert(exported.name().to_string());
        }
        let import = self.import(&node.source, &mut node.with_clause);
        import.takes_all = true;
        import.exports_all = node.exported.is_none();
    }

    fn visit_export_named_declaration(&mut self, node: &mut ExportNamedDeclaration<'a>) {
        self.export(&node.specifiers);
    }

    fn visit_export_declaration(&mut self, node: &mut ExportDeclaration<'a>) {
        let bindings = match &node.declaration {
            Declaration::VariableDeclaration(variables) => {
                variables.declarations.iter().flat_map(|variable| variable.id.get_binding_identifiers()).collect()
            }
            other => Vec::from_iter(other.id()),
        };
        self.exports.extend(bindings.iter().map(|binding| binding.name.to_string()));
        walk_mut::walk_export_declaration(self, node);
    }

    fn visit_export_default_declaration(&mut self, node: &mut ExportDefaultDeclaration<'a>) {
        self.exports.insert("default".into());
        walk_mut::walk_export_default_declaration(self, node);
    }

    fn visit_decorator(&mut self, node: &mut Decorator<'a>) {
        self.errors.push(TextAtOffset::new(node.span, "decorators are not supported; call the function directly"));
    }

    fn visit_accessor_property(&mut self, node: &mut AccessorProperty<'a>) {
        self.errors
            .push(TextAtOffset::new(node.span, "\"accessor\" fields are not supported; write a getter and a setter"));
    }
}
