//! Evaluates a trigger's `if` filter, which is written in a subset of JavaScript that reads and compares fields.

mod parse;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use oxc::syntax::operator::{BinaryOperator as Binary, LogicalOperator as Logical};
pub(crate) use parse::parse;
use serde_json::value::RawValue;

/// The syntax tree of a filter.
pub(crate) enum Condition {
    /// A literal as JSON text. `None` stands for `undefined`.
    Constant(Option<Box<RawValue>>),
    Input,
    Trigger,
    Field(Box<Self>, String),
    Not(Box<Self>),
    Logical {
        operator: Logical,
        operands: Box<[Self; 2]>,
    },
    Binary {
        operator: Binary,
        operands: Box<[Self; 2]>,
    },
    Search {
        method: Search,
        operands: Box<[Self; 2]>,
    },
    LowerCase(Box<Self>),
}

#[derive(Clone, Copy)]
pub(crate) enum Search {
    Includes,
    StartsWith,
    EndsWith,
}

/// A JavaScript value. Arrays and objects stay JSON text, so that only the parts that a filter reads are decoded.
#[derive(Clone, PartialEq)]
enum Operand<'a> {
    Undefined,
    Null,
    Boolean(bool),
    /// A number as a float, and also as an exact integer if it was written as an integer.
    Number {
        float: f64,
        exact: Option<i128>,
    },
    Text(Cow<'a, str>),
    Nested(&'a str),
}

impl Condition {
    pub fn matches(&self, input: &[u8], trigger: Option<&[u8]>) -> bool {
        let roots = [Some(input), trigger].map(|json| str::from_utf8(json?).ok().map(str::trim));
        self.evaluate(roots).is_truthy()
    }

    fn evaluate<'a>(&'a self, roots: [Option<&'a str>; 2]) -> Operand<'a> {
        let both = |pair: &'a [Self; 2]| pair.each_ref().map(|side| side.evaluate(roots));
        match self {
            Self::Constant(json) => Operand::of(json.as_deref().map(RawValue::get)),
            Self::Input => Operand::of(roots[0]),
            Self::Trigger => Operand::of(roots[1]),
            Self::Field(object, name) => object.evaluate(roots).field(name),
            Self::Not(inner) => Operand::Boolean(!inner.evaluate(roots).is_truthy()),
            Self::Logical { operator, operands } => match (operator, operands[0].evaluate(roots)) {
                (Logical::And, left) if !left.is_truthy() => left,
                (Logical::Or, left) if left.is_truthy() => left,
                (Logical::Coalesce, left) if !left.is_nullish() => left,
                _ => operands[1].evaluate(roots),
            },
            Self::Binary { operator, operands } => binary(*operator, both(operands)),
            Self::Search { method: search, operands } => Operand::Boolean(match (search, both(operands)) {
                (Search::Includes, [list @ Operand::Nested(_), needle]) => {
                    list.items().any(|item| item.strictly_equals(&needle))
                }
                (Search::Includes, [Operand::Text(text), Operand::Text(part)]) => text.contains(&*part),
                (Search::StartsWith, [Operand::Text(text), Operand::Text(part)]) => text.starts_with(&*part),
                (Search::EndsWith, [Operand::Text(text), Operand::Text(part)]) => text.ends_with(&*part),
                _ => false,
            }),
            Self::LowerCase(inner) => match inner.evaluate(roots) {
                Operand::Text(text) => Operand::Text(text.to_lowercase().into()),
                _ => Operand::Undefined,
            },
        }
    }
}

fn binary<'a>(operator: Binary, [left, right]: [Operand<'a>; 2]) -> Operand<'a> {
    let ordering = match (&left, &right) {
        (Operand::Text(left), Operand::Text(right)) => Some(left.encode_utf16().cmp(right.encode_utf16())),
        (Operand::Number { exact: Some(left), .. }, Operand::Number { exact: Some(right), .. }) => {
            Some(left.cmp(right))
        }
        _ => left.number().partial_cmp(&right.number()),
    };
    let is_loosely_equal = match (left.is_nullish(), right.is_nullish()) {
        (false, false) => ordering == Some(Ordering::Equal),
        (left, right) => left && right,
    };
    Operand::Boolean(match operator {
        Binary::StrictEquality => left.strictly_equals(&right),
        Binary::StrictInequality => !left.strictly_equals(&right),
        Binary::Equality => is_loosely_equal,
        Binary::Inequality => !is_loosely_equal,
        Binary::LessThan => ordering.is_some_and(Ordering::is_lt),
        Binary::LessEqualThan => ordering.is_some_and(Ordering::is_le),
        Binary::GreaterThan => ordering.is_some_and(Ordering::is_gt),
        Binary::GreaterEqualThan => ordering.is_some_and(Ordering::is_ge),
        Binary::Multiplication => return Operand::Number { float: left.number() * right.number(), exact: None },
        Binary::Remainder => return Operand::Number { float: left.number() % right.number(), exact: None },
        _ => unreachable!("the parser lets no other through"),
    })
}

impl<'a> Operand<'a> {
    fn of(json: Option<&'a str>) -> Self {
        let Some(json) = json else { return Self::Undefined };
        match json.as_bytes().first() {
            Some(b'{' | b'[') => Self::Nested(json),
            Some(b'"') => Self::Text(serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned)),
            Some(b't' | b'f') => Self::Boolean(json == "true"),
            _ => json.parse().map_or(Self::Null, |number| Self::Number { float: number, exact: json.parse().ok() }),
        }
    }

    fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let list =
            if let Self::Nested(json) = *self { serde_json::from_str::<Vec<&RawValue>>(json).ok() } else { None };
        list.into_iter().flatten().map(|item| Self::of(Some(item.get())))
    }

    /// Returns a property or an array element. A missing property is `undefined`, as if every access used `?.`.
    fn field(self, name: &str) -> Self {
        let count = |count: usize| Self::Number { float: count as f64, exact: None };
        match self {
            Self::Nested(json) if json.starts_with('{') => {
                let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default();
                Self::of(fields.get(name).map(|json| json.get()))
            }
            Self::Nested(_) if name == "length" => count(self.items().count()),
            Self::Text(text) if name == "length" => count(text.encode_utf16().count()),
            _ => name.parse().ok().and_then(|index| self.items().nth(index)).unwrap_or(Self::Undefined),
        }
    }

    fn strictly_equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number { exact: Some(left), .. }, Self::Number { exact: Some(right), .. }) => left == right,
            (Self::Number { float: left, .. }, Self::Number { float: right, .. }) => left == right,
            _ => self == other && !matches!(self, Self::Nested(_)),
        }
    }

    fn is_nullish(&self) -> bool {
        matches!(self, Self::Undefined | Self::Null)
    }

    fn is_truthy(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::Nested(_) => true,
            other => other.number() != 0.0 && !other.number().is_nan(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Null => 0.0,
            Self::Boolean(value) => u8::from(*value).into(),
            Self::Number { float: number, .. } => *number,
            Self::Text(text) if text.trim().is_empty() => 0.0,
            Self::Text(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()).unwrap_or(f64::NAN),
            Self::Undefined | Self::Nested(_) => f64::NAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_follow_javascript_semantics() {
        let input = br#" {"n": 5, "s": "Caf\u00e9", "form": "12", "no": null, "tags": ["a", 2], "o": {"a-b": true},
            "id": 9007199254740993} "#;
        for (filter, expected) in [
            ("input.n > 4 && input.n <= 5.0", true),
            ("${{ input.n === 5 }}", true),
            ("input.n > -1 && !(input.n % 2 == 0) && input.n * 2 == 10", true),
            ("input.form > 9", true),
            ("input.form > '9'", false),
            ("input.form == 12 && input.form !== 12", true),
            ("input.s === 'Café' && input.s.length === 4", true),
            ("input.s.toLowerCase().startsWith(`ca`) && input.s.endsWith('é') && input.s.includes('af')", true),
            ("input.tags.includes(2) && input.tags[0] === 'a' && input.tags.length === 2", true),
            ("input.tags.includes('2')", false),
            ("['x', 5].includes(input.n)", true),
            ("input.o['a-b'] || input.never", true),
            ("input.gone.deeper?.still", false),
            ("input.gone == null && input.gone === undefined && input.no !== undefined", true),
            ("input.gone < 1 || input.gone >= 1 || input.no == 0", false),
            ("(input.no ?? 3) === 3", true),
            ("input.id === 9007199254740992", false),
            ("input.id === 9007199254740993", true),
            ("run.trigger.headers['x-kind'] === 'push'", true),
        ] {
            assert_eq!(
                parse(filter).unwrap().matches(input, Some(br#"{"headers": {"x-kind": "push"}}"#)),
                expected,
                "{filter}"
            );
        }
    }

    #[test]
    fn errors_name_the_unsupported_syntax() {
        for (filter, cause) in [
            ("input.n = 5", "`input.n = 5` is not among"),
            ("event.data.n > 1", "`event` is not among"),
            ("input.tags.some((tag) => tag)", "is not among"),
            ("input.n >", "is not an expression"),
            ("input.a; input.b", "is not an expression"),
            (&format!("{}input", "!".repeat(40)), "nested too deeply"),
        ] {
            let message = parse(filter).err().unwrap();
            assert!(message.contains(cause), "{message}");
        }
    }
}
