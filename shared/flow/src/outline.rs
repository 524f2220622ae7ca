//! Describes a flow's structure, so that it can be drawn.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_model::shorten;

use crate::plan::{Action, Case, Flow, Job, Piece, SnippetId, Step, Template};

const TEXT_BYTES_MAX: usize = 120;

#[derive(Debug, Serialize, JsonSchema)]
pub struct FlowStep {
    id: String,
    kind: &'static str,
    line: u32,
    condition: Option<String>,
    /// The step's main argument, such as a URL.
    detail: Option<String>,
    branches: Vec<FlowBranch>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct FlowBranch {
    label: String,
    steps: Vec<FlowStep>,
}

impl Flow {
    pub fn outline(&self) -> Vec<FlowStep> {
        self.outline_of(&self.steps)
    }

    fn outline_of(&self, steps: &[Step]) -> Vec<FlowStep> {
        let outline_step = |step: &Step| {
            let (kind, detail) = self.summary(&step.action);
            let on_error = step
                .on_error
                .iter()
                .filter(|(_, steps)| !steps.is_empty())
                .map(|(_, steps)| ("on error".to_owned(), steps));
            let branches = self.branches(&step.action).into_iter().chain(on_error);
            FlowStep {
                id: step.id.to_string(),
                kind,
                line: step.location.line,
                condition: step.condition.map(|id| self.code(id)),
                detail: detail.map(|text| shorten(text, TEXT_BYTES_MAX)),
                branches: branches.map(|(label, steps)| FlowBranch { label, steps: self.outline_of(steps) }).collect(),
            }
        };
        steps.iter().map(outline_step).collect()
    }

    fn summary(&self, action: &Action) -> (&'static str, Option<String>) {
        match action {
            Action::Work { work, .. } => match &self.works[*work].job {
                Job::Http(http) => {
                    ("http", self.text(&http.method).map(|method| format!("{method} {}", self.joined(&http.url))))
                }
                Job::Code(_) => ("code", None),
                Job::Set(value) => ("set", self.text(value)),
                Job::Fail(message) => ("fail", self.text(message)),
                Job::Task { queue, .. } => ("task", self.text(queue)),
            },
            Action::Delay(time) | Action::DelayUntil(time) => ("delay", self.text(time)),
            Action::Approval { message, .. } => ("approval", message.as_ref().and_then(|message| self.text(message))),
            Action::WaitForEvent { event, .. } => ("waitForEvent", self.text(event)),
            Action::WaitForSignal(name) => ("waitForSignal", Some(name.to_string())),
            Action::Call { workflow, .. } => ("call", self.text(workflow)),
            Action::Emit { event, .. } => ("emit", self.text(event)),
            Action::Respond { .. } => ("respond", None),
            Action::Switch { value, .. } => ("switch", value.as_ref().and_then(|value| self.text(value))),
            Action::ForEach { items, .. } => ("forEach", self.text(items)),
            Action::While { before, until, .. } => {
                ("while", before.map(|id| self.code(id)).or_else(|| until.map(|id| format!("until {}", self.code(id)))))
            }
            Action::Parallel(_) => ("parallel", None),
        }
    }

    fn branches<'a>(&self, action: &'a Action) -> Vec<(String, &'a Vec<Step>)> {
        let label = |case: &Case| match case {
            Case::Is(value) => value.clone(),
            Case::If(id) => self.code(*id),
            Case::Otherwise => "otherwise".to_owned(),
        };
        match action {
            Action::Approval { on_reject: Some(steps), .. } if !steps.is_empty() => {
                vec![("if rejected".to_owned(), steps)]
            }
            Action::Switch { cases, .. } => cases.iter().map(|(case, steps)| (label(case), steps)).collect(),
            Action::ForEach { steps, .. } => vec![("each item".to_owned(), steps)],
            Action::While { steps, .. } => vec![("each pass".to_owned(), steps)],
            Action::Parallel(all) => {
                all.iter().zip(1..).map(|(steps, number)| (format!("branch {number}"), steps)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn code(&self, id: SnippetId) -> String {
        self.snippets[id].text.clone()
    }

    fn joined(&self, pieces: &[Piece]) -> String {
        let shown = |piece: &Piece| match piece {
            Piece::Literal(text) => text.clone(),
            Piece::Expression(id) => format!("{{{}}}", self.code(*id)),
        };
        pieces.iter().map(shown).collect()
    }

    /// Returns the template as text, or `None` for a list or an object.
    fn text(&self, template: &Template) -> Option<String> {
        match template {
            Template::Literal(json) => {
                Some(serde_json::from_slice(json).unwrap_or_else(|_| String::from_utf8_lossy(json).into_owned()))
            }
            Template::Expression(id) => Some(self.code(*id)),
            Template::Text(pieces) => Some(self.joined(pieces)),
            Template::List(_) | Template::Object(_) => None,
        }
    }
}
