//! What a piece of JavaScript reads and may change, which is known without running it.

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::ast::ast::{Expression, Statement};
use oxc::parser::Parser;
use oxc::semantic::{AstNodes, NodeId, SemanticBuilder};
use oxc::span::{GetSpan, SourceType};

use super::fault::Fault;

const MUTATORS: [&str; 14] = [
    "assign",
    "copyWithin",
    "defineProperties",
    "defineProperty",
    "deleteProperty",
    "fill",
    "pop",
    "push",
    "reverse",
    "set",
    "shift",
    "sort",
    "splice",
    "unshift",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Value,
    Condition,
    Code,
}

impl Role {
    /// What goes around the text to make a function's body of it.
    pub fn frame(self) -> (&'static str, &'static str) {
        match self {
            Self::Value => ("return (\n", "\n);"),
            Self::Condition => ("return !!(\n", "\n);"),
            Self::Code => ("return (async () => {\n", "\n})();"),
        }
    }
}

/// A name that the text does not declare itself.
pub(super) struct Mention {
    pub name: String,
    pub at: usize,
    /// `b`, for `a.b`, `a["b"]` and `a.get("b")`.
    pub member: Option<String>,
}

pub(super) struct Script {
    pub mentions: Vec<Mention>,
    /// A name and its fields, if that is all the text is.
    pub path: Option<Vec<String>>,
    pub mutates: bool,
}

/// Places are in bytes of `text`.
pub(super) fn analyze(text: &str, role: Role) -> Result<Script, Fault> {
    let (before, after) = if role == Role::Code { ("async () => {\n", "\n}") } else { ("() => (\n", "\n)") };
    let (source, allocator) = ([before, text, after].concat(), Allocator::default());
    let within = |offset: u32| (offset as usize).saturating_sub(before.len()).min(text.len());
    let parsed = Parser::new(&allocator, &source, SourceType::mjs()).parse();
    let built = SemanticBuilder::new().with_check_syntax_error(true).with_build_nodes(true).build(&parsed.program);
    if let Some(error) = parsed.diagnostics.iter().chain(built.diagnostics.iter()).next() {
        let at = error.labels.first().map_or(0, |label| within(label.offset()));
        let why = if at >= text.trim_end().len() { "it ends too early" } else { &error.message };
        return Err(Fault::new(at, why));
    }
    let function = match &parsed.program.body[..] {
        [Statement::ExpressionStatement(only)] if let Expression::ArrowFunctionExpression(it) = &only.expression => it,
        _ => return Err(Fault::new(0, "its brackets do not match")),
    };
    let (nodes, scoping) = (built.semantic.nodes(), built.semantic.scoping());
    let mut script = Script { mentions: Vec::new(), path: function.get_expression().and_then(path), mutates: false };
    for node in nodes.iter() {
        match node.kind() {
            AstKind::IdentifierReference(it) if scoping.get_reference(it.reference_id()).symbol_id().is_none() => {
                let (name, at) = (it.name.to_string(), within(it.span.start));
                script.mentions.push(Mention { name, at, member: member(nodes, node.id()) });
            }
            AstKind::AssignmentExpression(it) => script.mutates |= it.left.get_identifier_name().is_none(),
            AstKind::UpdateExpression(it) => script.mutates |= it.argument.is_member_expression(),
            AstKind::UnaryExpression(it) => script.mutates |= it.operator.is_delete(),
            AstKind::StaticMemberExpression(it) => script.mutates |= MUTATORS.contains(&it.property.name.as_str()),
            AstKind::CallExpression(it) => {
                script.mutates |= matches!(it.callee, Expression::ComputedMemberExpression(_))
            }
            _ => {}
        }
    }
    Ok(script)
}

fn member(nodes: &AstNodes, node: NodeId) -> Option<String> {
    let access = nodes.parent_node(node);
    let member =
        access.kind().as_member_expression_kind().filter(|it| it.object().span() == nodes.kind(node).span())?;
    match (member.static_property_name()?.as_str(), nodes.parent_kind(access.id())) {
        ("get", AstKind::CallExpression(call)) if call.callee.span() == access.span() => {
            let Expression::StringLiteral(name) = call.arguments.first()?.as_expression()? else { return None };
            Some(name.value.to_string())
        }
        (name, _) => Some(name.to_owned()),
    }
}

fn path(expression: &Expression) -> Option<Vec<String>> {
    let member = match expression.without_parentheses() {
        Expression::Identifier(name) => return Some(vec![name.name.to_string()]),
        Expression::ChainExpression(chain) => chain.expression.as_member_expression()?,
        other => other.as_member_expression()?,
    };
    let mut names = path(member.object())?;
    names.push(match member {
        oxc::ast::ast::MemberExpression::ComputedMemberExpression(it)
            if let Expression::NumericLiteral(place) = &it.expression =>
        {
            place.value.to_string()
        }
        _ => member.static_property_name()?.to_owned(),
    });
    Some(names)
}
