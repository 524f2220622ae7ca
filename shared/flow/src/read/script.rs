//! Finds out what a piece of JavaScript reads and may mutate, without running it.

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::ast::ast::{Expression, Statement};
use oxc::parser::Parser;
use oxc::semantic::{AstNodes, NodeId, SemanticBuilder};
use oxc::span::{GetSpan, SourceType};

use super::fault::Fault;

/// The names of the methods that may mutate an object.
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
    /// Returns the code that goes before and after the text to make it the body of a function.
    pub fn frame(self) -> (&'static str, &'static str) {
        match self {
            Self::Value => ("return (\n", "\n);"),
            Self::Condition => ("return !!(\n", "\n);"),
            Self::Code => ("return (async () => {\n", "\n})();"),
        }
    }
}

/// A use of a name that the text does not declare itself.
pub(super) struct Mention {
    pub name: String,
    pub at: usize,
    /// The member that is accessed, which is `b` for `a.b`, `a["b"]` and `a.get("b")`.
    pub member: Option<String>,
}

pub(super) struct Script {
    pub mentions: Vec<Mention>,
    /// A variable's name and a chain of field names, if the text consists of nothing else.
    pub path: Option<Vec<String>>,
    pub mutates: bool,
}

/// Parses and analyzes a snippet. The positions in the result are byte offsets in `text`.
pub(super) fn analyze(text: &str, role: Role) -> Result<Script, Fault> {
    let (before, after) = if role == Role::Code { ("async () => {\n", "\n}") } else { ("() => (\n", "\n)") };
    let source = [before, text, after].concat();
    let allocator = Allocator::default();
    let within = |offset: u32| (offset as usize).saturating_sub(before.len()).min(text.len());
    let parsed = Parser::new(&allocator, &source, SourceType::mjs()).parse();
    let built = SemanticBuilder::new().with_check_syntax_error(true).with_build_nodes(true).build(&parsed.program);
    if let Some(error) = parsed.diagnostics.iter().chain(built.diagnostics.iter()).next() {
        let at = error.labels.first().map_or(0, |label| within(label.offset()));
        let why = if at >= text.trim_end().len() { "it ends too early" } else { &error.message };
        return Err(Fault::new(at, why));
    }
    let function = match &parsed.program.body[..] {
        [Statement::ExpressionStatement(only)] if let Expression::ArrowFunctionExpression(arrow) = &only.expression => {
            arrow
        }
        _ => return Err(Fault::new(0, "its brackets do not match")),
    };
    let (nodes, scoping) = (built.semantic.nodes(), built.semantic.scoping());
    let mut script = Script { mentions: Vec::new(), path: function.get_expression().and_then(path), mutates: false };
    for node in nodes.iter() {
        let mutates = match node.kind() {
            AstKind::IdentifierReference(identifier)
                if scoping.get_reference(identifier.reference_id()).symbol_id().is_none() =>
            {
                let name = identifier.name.to_string();
                let at = within(identifier.span.start);
                script.mentions.push(Mention { name, at, member: member(nodes, node.id()) });
                false
            }
            AstKind::AssignmentExpression(assignment) => assignment.left.get_identifier_name().is_none(),
            AstKind::UpdateExpression(update) => update.argument.is_member_expression(),
            AstKind::UnaryExpression(unary) => unary.operator.is_delete(),
            AstKind::StaticMemberExpression(access) => MUTATORS.contains(&access.property.name.as_str()),
            AstKind::CallExpression(call) => matches!(call.callee, Expression::ComputedMemberExpression(_)),
            _ => false,
        };
        if mutates {
            script.mutates = true;
        }
    }
    Ok(script)
}

fn member(nodes: &AstNodes, node: NodeId) -> Option<String> {
    let access = nodes.parent_node(node);
    let member =
        access.kind().as_member_expression_kind().filter(|member| member.object().span() == nodes.kind(node).span())?;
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
        oxc::ast::ast::MemberExpression::ComputedMemberExpression(computed)
            if let Expression::NumericLiteral(index) = &computed.expression =>
        {
            index.value.to_string()
        }
        _ => member.static_property_name()?.to_owned(),
    });
    Some(names)
}
