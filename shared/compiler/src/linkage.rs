//! One pass over a script whose types are gone: what it imports and exports, and what the sandbox could not run.

use std::collections::{BTreeSet, HashMap};

use oxc::allocator::ArenaBox;
use oxc::ast::ast::*;
use oxc::ast_visit::{VisitMut, walk_mut};
use oxc::span::GetSpan;

/// Something that stands at a byte offset in a file's text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct At {
    pub offset: u32,
    pub text: String,
}

impl At {
    pub fn new(span: Span, text: impl ToString) -> At {
        At { offset: span.start, text: text.to_string() }
    }
}

pub struct Import {
    pub specifier: At,
    /// The exports that it asks for by name.
    pub names: Vec<At>,
    /// Whether it takes all exports, as one object or with `export *`.
    pub whole: bool,
    /// The properties that the file reads of its `import * as`.
    pub members: BTreeSet<String>,
    /// Whether it is an `export *`, or the like in CommonJS.
    pub exports_all: bool,
    pub by_require: bool,
    /// Whether the file may load without it.
    pub optional: bool,
}

impl Import {
    pub fn of(specifier: At) -> Import {
        let (names, members) = Default::default();
        Import { specifier, names, members, whole: false, exports_all: false, by_require: false, optional: false }
    }
}

#[derive(Default)]
pub struct Linkage {
    pub imports: Vec<Import>,
    pub exports: BTreeSet<String>,
    /// Messages for the user.
    pub flaws: Vec<At>,
    /// The index among `imports` for the name of each `import * as`.
    pub namespaces: HashMap<String, usize>,
}

impl Linkage {
    /// Also drops import attributes, as JSON files become ordinary modules.
    pub fn take_from(program: &mut Program) -> Linkage {
        let mut linkage = Linkage::default();
        linkage.visit_program(program);
        linkage
    }

    fn import(&mut self, source: &StringLiteral, with: &mut Option<ArenaBox<WithClause>>) -> &mut Import {
        for attribute in with.take().iter().flat_map(|clause| &clause.with_entries) {
            if attribute.key.as_arena_str() != "type" || attribute.value.value != "json" {
                self.flaws.push(At::new(attribute.span, "the only supported import attribute is type: \"json\""));
            }
        }
        self.imports.push_mut(Import::of(At::new(source.span, source.value)))
    }

    fn refuse_phase(&mut self, span: Span, phase: Option<ImportPhase>) {
        if phase.is_some() {
            self.flaws.push(At::new(span, "deferred and source imports are not supported; use a plain import"));
        }
    }

    fn export(&mut self, specifiers: &[ExportSpecifier]) {
        self.exports.extend(specifiers.iter().map(|specifier| specifier.exported.name().to_string()));
    }
}

impl<'a> VisitMut<'a> for Linkage {
    fn visit_import_declaration(&mut self, it: &mut ImportDeclaration<'a>) {
        self.refuse_phase(it.span, it.phase);
        let names = it.specifiers.iter().flatten().filter_map(|specifier| match specifier {
            ImportDeclarationSpecifier::ImportSpecifier(named) => Some(At::new(named.span, named.imported.name())),
            ImportDeclarationSpecifier::ImportDefaultSpecifier(default) => Some(At::new(default.span, "default")),
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(_) => None,
        });
        let namespace = it.specifiers.iter().flatten().find_map(|specifier| match specifier {
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(all) => Some(all.local.name.to_string()),
            _ => None,
        });
        let import = self.import(&it.source, &mut it.with_clause);
        import.names.extend(names);
        import.whole = namespace.is_some();
        self.namespaces.extend(namespace.map(|name| (name, self.imports.len() - 1)));
    }

    fn visit_static_member_expression(&mut self, it: &mut StaticMemberExpression<'a>) {
        if let Expression::Identifier(object) = &it.object
            && let Some(&index) = self.namespaces.get(object.name.as_str())
        {
            self.imports[index].members.insert(it.property.name.to_string());
        }
        walk_mut::walk_static_member_expression(self, it);
    }

    fn visit_import_expression(&mut self, it: &mut ImportExpression<'a>) {
        self.refuse_phase(it.span, it.phase);
        it.options = None;
        let literal = match it.source.without_parentheses() {
            Expression::StringLiteral(string) => Some(string.value),
            Expression::TemplateLiteral(template) => template.single_quasi(),
            _ => None,
        };
        let span = it.source.span();
        match literal {
            Some(specifier) => {
                self.imports.push(Import { whole: true, optional: true, ..Import::of(At::new(span, specifier)) })
            }
            None => self.flaws.push(At::new(span, "import() needs a string literal, so that its file can be deployed")),
        }
    }

    fn visit_export_from_declaration(&mut self, it: &mut ExportFromDeclaration<'a>) {
        self.export(&it.specifiers);
        let names = it.specifiers.iter().map(|specifier| At::new(specifier.span, specifier.local.name()));
        self.import(&it.source, &mut it.with_clause).names.extend(names);
    }

    fn visit_export_all_declaration(&mut self, it: &mut ExportAllDeclaration<'a>) {
        self.exports.extend(it.exported.as_ref().map(|name| name.name().to_string()));
        let import = self.import(&it.source, &mut it.with_clause);
        (import.whole, import.exports_all) = (true, it.exported.is_none());
    }

    fn visit_export_named_declaration(&mut self, it: &mut ExportNamedDeclaration<'a>) {
        self.export(&it.specifiers);
    }

    fn visit_export_declaration(&mut self, it: &mut ExportDeclaration<'a>) {
        let bindings = match &it.declaration {
            Declaration::VariableDeclaration(variables) => {
                variables.declarations.iter().flat_map(|variable| variable.id.get_binding_identifiers()).collect()
            }
            other => Vec::from_iter(other.id()),
        };
        self.exports.extend(bindings.iter().map(|binding| binding.name.to_string()));
        walk_mut::walk_export_declaration(self, it);
    }

    fn visit_export_default_declaration(&mut self, it: &mut ExportDefaultDeclaration<'a>) {
        self.exports.insert("default".into());
        walk_mut::walk_export_default_declaration(self, it);
    }

    fn visit_decorator(&mut self, it: &mut Decorator<'a>) {
        self.flaws.push(At::new(it.span, "decorators are not supported; call the function directly"));
    }

    fn visit_accessor_property(&mut self, it: &mut AccessorProperty<'a>) {
        self.flaws.push(At::new(it.span, "\"accessor\" fields are not supported; write a getter and a setter"));
    }
}
