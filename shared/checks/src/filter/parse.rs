//! Parses a filter's text into a [`Condition`].

use oxc::allocator::Allocator;
use oxc::ast::ast::{CallExpression, ChainElement, Expression, MemberExpression};
use oxc::parser::Parser;
use oxc::span::{GetSpan, SourceType, Span};
use oxc::syntax::operator::{BinaryOperator, UnaryOperator};
use serde_json::value::{RawValue, to_raw_value};

use super::{Condition, Search};

const DEPTH_MAX: usize = 32;
const ALLOWED: &str = "fields of input and run.trigger, constants, comparisons, &&, ||, ??, !, *, %, .length, \
    .includes(), .startsWith(), .endsWith() and .toLowerCase()";

pub(crate) fn parse(source: &str) -> Result<Condition, String> {
    let text = source.trim().strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(source);
    let allocator = Allocator::default();
    let expression = Parser::new(&allocator, text, SourceType::mjs()).parse_expression().ok();
    let whole = expression.filter(|expression| text[expression.span().end as usize..].trim().is_empty());
    let condition = match whole {
        Some(expression) => Reader { text, depth: 0 }.read(&expression),
        None => Err("it is not an expression".to_owned()),
    };
    condition.map_err(|reason| format!("in the filter `{source}`, {reason}"))
}

/// Converts a JavaScript expression to a [`Condition`], and rejects the syntax that filters do not support.
#[derive(Clone, Copy)]
struct Reader<'a> {
    text: &'a str,
    /// The nesting depth of the expression that is being read.
    depth: usize,
}

impl Reader<'_> {
    fn read(self, expression: &Expression) -> Result<Condition, String> {
        if self.depth > DEPTH_MAX {
            return Err("the parts are nested too deeply; for many values, write [a, b].includes(x)".to_owned());
        }
        let inner = Self { text: self.text, depth: self.depth + 1 };
        let pair = |left, right| Ok::<_, String>(Box::new([inner.read(left)?, inner.read(right)?]));
        Ok(match expression {
            Expression::Identifier(name) if name.name == "input" => Condition::Input,
            Expression::Identifier(name) if name.name == "undefined" => Condition::Constant(None),
            Expression::ParenthesizedExpression(group) => inner.read(&group.expression)?,
            Expression::UnaryExpression(not) if not.operator == UnaryOperator::LogicalNot => {
                Condition::Not(Box::new(inner.read(&not.argument)?))
            }
            Expression::LogicalExpression(logical) => {
                Condition::Logical { operator: logical.operator, operands: pair(&logical.left, &logical.right)? }
            }
            Expression::BinaryExpression(binary) if is_supported(binary.operator) => {
                Condition::Binary { operator: binary.operator, operands: pair(&binary.left, &binary.right)? }
            }
            Expression::CallExpression(call) => inner.call(call)?,
            Expression::ChainExpression(chain) => match &chain.expression {
                ChainElement::CallExpression(call) => inner.call(call)?,
                other => inner.member(other.as_member_expression().ok_or_else(|| self.unsupported(chain.span))?)?,
            },
            Expression::ArrayExpression(list) => {
                let items: Option<Vec<_>> =
                    list.elements.iter().map(|item| self.constant(item.as_expression()?)).collect();
                Condition::Constant(to_raw_value(&items.ok_or_else(|| self.unsupported(list.span))?).ok())
            }
            other => match other.as_member_expression() {
                Some(member) => inner.member(member)?,
                None => Condition::Constant(Some(self.constant(other).ok_or_else(|| self.unsupported(other.span()))?)),
            },
        })
    }

    /// Returns a literal as JSON, or `None` for any other expression. Numbers keep the digits that they were written
    /// with.
    fn constant(self, expression: &Expression) -> Option<Box<RawValue>> {
        let as_written = || RawValue::from_string(expression.span().source_text(self.text).replace('_', "")).ok();
        match expression {
            Expression::StringLiteral(text) => to_raw_value(text.value.as_str()).ok(),
            Expression::TemplateLiteral(text) => to_raw_value(text.single_quasi()?.as_str()).ok(),
            Expression::NumericLiteral(number) => as_written().or_else(|| to_raw_value(&number.value).ok()),
            Expression::BooleanLiteral(_) | Expression::NullLiteral(_) | Expression::UnaryExpression(_) => as_written(),
            _ => None,
        }
    }

    fn member(self, member: &MemberExpression) -> Result<Condition, String> {
        let name = match member {
            MemberExpression::ComputedMemberExpression(computed)
                if let Expression::NumericLiteral(index) = &computed.expression =>
            {
                index.value.to_string()
            }
            _ => member.static_property_name().ok_or_else(|| self.unsupported(member.span()))?.to_owned(),
        };
        if member.object().is_specific_id("run") && name == "trigger" {
            return Ok(Condition::Trigger);
        }
        Ok(Condition::Field(Box::new(self.read(member.object())?), name))
    }

    fn call(self, call: &CallExpression) -> Result<Condition, String> {
        let member = call.callee.as_member_expression().ok_or_else(|| self.unsupported(call.span))?;
        let arguments: Option<Vec<_>> = call.arguments.iter().map(|argument| argument.as_expression()).collect();
        let (search, argument) = match (member.static_property_name(), arguments.as_deref()) {
            (Some("toLowerCase"), Some([])) => return Ok(Condition::LowerCase(Box::new(self.read(member.object())?))),
            (Some("includes"), Some([argument])) => (Search::Includes, *argument),
            (Some("startsWith"), Some([argument])) => (Search::StartsWith, *argument),
            (Some("endsWith"), Some([argument])) => (Search::EndsWith, *argument),
            _ => return Err(self.unsupported(call.span)),
        };
        Ok(Condition::Search {
            method: search,
            operands: Box::new([self.read(member.object())?, self.read(argument)?]),
        })
    }

    fn unsupported(self, span: Span) -> String {
        format!("`{}` is not among what a filter can use: {ALLOWED}", span.source_text(self.text))
    }
}

fn is_supported(operator: BinaryOperator) -> bool {
    operator.is_equality()
        || operator.is_compare()
        || matches!(operator, BinaryOperator::Multiplication | BinaryOperator::Remainder)
}
