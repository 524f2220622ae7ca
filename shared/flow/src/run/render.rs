//! Renders templates.

use stepwell_context::Owner;

use super::markup::Markup;
use super::{Evaluation, Machine, Scope};
use crate::json::{Joiner, Json, check_size};
use crate::plan::{Piece, SnippetId, Template};

/// Renders templates in one scope. Its errors are messages for the flow's author.
#[derive(Clone, Copy)]
pub(super) struct Renderer<'a> {
    pub machine: &'a Machine,
    pub scope: &'a Scope,
    pub owner: Owner,
}

impl<'a> Renderer<'a> {
    pub fn evaluation(self, snippet: SnippetId) -> Evaluation<'a> {
        let compiled = &self.machine.flow.snippets[snippet];
        let arguments = compiled.reads.iter().map(|slot| self.scope[*slot].as_ref()).collect();
        Evaluation { snippet, line: compiled.location.line, arguments, mutates: compiled.mutates, owner: self.owner }
    }

    fn expression(self, id: SnippetId) -> Result<Option<Json>, String> {
        let follow = |(slot, names): &(usize, Vec<String>)| {
            names.iter().try_fold(self.scope[*slot].as_ref()?, |value, name| value.get(name))
        };
        match self.machine.flow.snippets[id].path.as_ref().and_then(follow) {
            Some(value) => Ok(Some(value.clone())),
            None => match self.machine.host.evaluate(self.evaluation(id)) {
                Ok(json) => Ok(json.map(Json::new)),
                Err(why) => Err(self.error_message(id, &format!("failed: {why}"))),
            },
        }
    }

    pub fn error_message(self, id: SnippetId, what: &str) -> String {
        let snippet = &self.machine.flow.snippets[id];
        format!("`{}` on line {} {what}", snippet.text, snippet.location.line)
    }

    pub fn is_true(self, condition: SnippetId) -> Result<bool, String> {
        Ok(self.expression(condition)?.is_some_and(|value| value.is_truthy()))
    }

    /// Evaluates an expression that must have a value, because it is part of a text, where a missing value would go
    /// unnoticed.
    pub fn required_value(self, id: SnippetId) -> Result<Json, String> {
        let value = self.expression(id)?.filter(|value| !value.is_null());
        value.ok_or_else(|| self.error_message(id, "has no value; if it may have none, give it one with ?? \"\""))
    }

    pub fn value(self, template: &Template) -> Result<Option<Json>, String> {
        Ok(Some(match template {
            Template::Literal(json) => Json::new(json.clone()),
            Template::Expression(id) => return self.expression(*id),
            Template::Text(_) => Json::of(&self.text(template)?),
            Template::List(items) => {
                let mut list = Joiner::new(b'[', self.machine.value_bytes);
                for item in items {
                    list.add(None, self.value(item)?.as_ref())?;
                }
                list.finish()
            }
            Template::Object(fields) => {
                let mut object = Joiner::new(b'{', self.machine.value_bytes);
                for (name, field) in fields {
                    object.add(Some(name), self.value(field)?.as_ref())?;
                }
                object.finish()
            }
        }))
    }

    pub fn optional(self, template: &Option<Template>) -> Result<Option<Json>, String> {
        template.as_ref().map_or(Ok(None), |template| self.value(template))
    }

    pub fn text(self, template: &Template) -> Result<String, String> {
        match template {
            Template::Text(pieces) => self.joined(pieces, Markup::Plain),
            Template::Expression(id) => Ok(self.required_value(*id)?.plain().into_owned()),
            other => Ok(self.value(other)?.map(|value| value.plain().into_owned()).unwrap_or_default()),
        }
    }

    pub fn joined(self, pieces: &[Piece], mut markup: Markup) -> Result<String, String> {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => {
                    markup.advance(literal);
                    text += literal;
                }
                Piece::Expression(id) => markup.escape(&self.required_value(*id)?.plain(), &mut text),
            }
            check_size(text.len(), self.machine.value_bytes)?;
        }
        Ok(text)
    }

    pub fn headers(self, headers: &[(String, Template)]) -> Result<Vec<(String, String)>, String> {
        let header = |(name, template): &(String, Template)| {
            let value = self.text(template)?;
            stepwell_model::check_header(name, &value).map(|()| (name.to_ascii_lowercase(), value))
        };
        headers.iter().map(header).collect()
    }
}
