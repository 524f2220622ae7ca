//! Checks expressions and code, and generates the JavaScript module that has a function for each.

use std::collections::BTreeMap;

use stepwell_model::bundle::{Module, SourceLocation};
use stepwell_model::{check_secret_name, shorten};

use super::Reader;
use super::fault::{Fault, ScalarOffsets, suggestion};
use super::script::{Mention, Role, Script, analyze};
use super::yaml::{Kind, Node};
use crate::plan::{KEY, Piece, SECRETS, Slot, Snippet, SnippetId, Template};

const SNIPPETS_MAX: usize = 5000;
/// How many occurrences of `}}` are tried as the end of an expression.
const ENDS_MAX: usize = 16;
const ERRORS: &str = "FatalError, NonRetryableError, RetryAfterError";
const GLOBALS: &str = "AbortController AbortSignal AggregateError Array ArrayBuffer BigInt Blob Boolean DataView Date \
    Error File Float32Array Float64Array FormData Headers Infinity Int8Array Int16Array Int32Array Iterator JSON Map Math \
    NaN Number Object Promise Proxy RangeError ReadableStream Reflect RegExp Request Response Set String Symbol \
    SyntaxError TextDecoder TextEncoder TypeError URL URLSearchParams Uint8Array Uint16Array Uint32Array WeakMap WeakSet \
    arguments atob btoa clearInterval clearTimeout console crypto decodeURI decodeURIComponent encodeURI \
    encodeURIComponent fetch isFinite isNaN parseFloat parseInt performance setInterval setTimeout structuredClone undefined";

/// The JavaScript module that is being generated.
pub(super) struct Functions {
    code: String,
    lines: u32,
    source_map: Vec<(SourceLocation, SourceLocation)>,
}

impl Functions {
    pub fn new() -> Self {
        let code = format!("import {{ {ERRORS} }} from 'stepwell'; export const snippets = [\n");
        Self { code, lines: 1, source_map: Vec::new() }
    }

    /// Appends `text`. Each line maps to the source location that `source` returns for the line's offset in `text`.
    fn write(&mut self, text: &str, source: impl Fn(usize) -> SourceLocation) {
        let mut offset = 0;
        for line in text.trim_end_matches('\n').split('\n') {
            self.lines += 1;
            self.source_map.push((SourceLocation { line: self.lines, column: 1 }, source(offset)));
            self.code.extend([line, "\n"]);
            offset += line.len() + 1;
        }
    }

    pub fn finish(self) -> Module {
        Module { code: self.code + "];", imports: BTreeMap::new(), source_map: self.source_map }
    }
}

/// The variables and step results that a snippet's function receives.
#[derive(Default)]
struct SnippetInputs {
    variables: BTreeMap<String, Slot>,
    steps: Option<BTreeMap<String, Slot>>,
}

impl Reader<'_> {
    pub(super) fn template(&mut self, node: &Node) -> Result<Template, Fault> {
        Ok(match &node.kind {
            Kind::Null => Template::Literal("null".into()),
            Kind::Atom(json) => Template::Literal(json.clone().into()),
            Kind::Text(text) if !text.contains("${{") => Template::Literal(node.json().to_string().into()),
            Kind::Text(_) => match self.pieces(node)? {
                pieces if let Some(only) = sole_expression(&pieces) => Template::Expression(only),
                pieces => Template::Text(pieces),
            },
            Kind::List(items) => {
                Template::List(items.iter().map(|item| self.template(item)).collect::<Result<_, _>>()?)
            }
            Kind::Map(_) => Template::Object(self.named_templates(Some(node))?),
        })
    }

    pub(super) fn optional(&mut self, node: Option<&Node>) -> Result<Option<Template>, Fault> {
        node.map(|node| self.template(node)).transpose()
    }

    pub(super) fn named_templates(&mut self, node: Option<&Node>) -> Result<Vec<(String, Template)>, Fault> {
        let entries = node.map(Node::map).transpose()?.unwrap_or_default().iter();
        let mut templates = Vec::new();
        for entry in entries {
            if entry.key.contains("${{") {
                return Err(Fault::new(entry.at, "a key cannot hold an expression; make the whole object with one"));
            }
            templates.push((entry.key.clone(), self.template(&entry.value)?));
        }
        Ok(templates)
    }

    /// Reads a value that makes sense only if it is computed, so that the `${{ }}` can be left out.
    pub(super) fn computed(&mut self, node: &Node) -> Result<Template, Fault> {
        match &node.kind {
            Kind::Text(text) if !text.contains("${{") => self.bare(node, Role::Value).map(Template::Expression),
            _ => self.template(node),
        }
    }

    pub(super) fn condition(&mut self, node: Option<&Node>) -> Result<Option<SnippetId>, Fault> {
        let Some(node) = node else { return Ok(None) };
        let text = node.text()?;
        let Some(start) = text.find("${{") else { return self.bare(node, Role::Condition).map(Some) };
        let (id, end) =
            self.enclosed(text, start, Role::Condition, &ScalarOffsets::new(self.file, &node.span, text))?;
        if text[..start].trim().is_empty() && text[end..].trim().is_empty() {
            Ok(Some(id))
        } else {
            Err(node.fault("this is text, which always counts as true; put the whole condition in one ${{ }}"))
        }
    }

    /// Reads JavaScript that has no `${{ }}` around it.
    pub(super) fn bare(&mut self, node: &Node, role: Role) -> Result<SnippetId, Fault> {
        let text = node.text()?;
        let what = if role == Role::Code { "code" } else { "expression" };
        let offsets = ScalarOffsets::new(self.file, &node.span, text);
        let hint = if text.contains("${{") { "; in code, write input.name with no ${{ }} around it" } else { "" };
        let script = analyze(text, role).map_err(|fault| {
            Fault::new(offsets.at(fault.at), format!("the {what} is broken: {}{hint}", fault.message))
        })?;
        self.snippet(text, role, script, &|offset| offsets.at(offset))
    }

    pub(super) fn pieces(&mut self, node: &Node) -> Result<Vec<Piece>, Fault> {
        let text = node.text()?;
        let offsets = ScalarOffsets::new(self.file, &node.span, text);
        let mut pieces = Vec::new();
        let mut from = 0;
        while let Some(start) = text[from..].find("${{").map(|start| from + start) {
            if start > from {
                pieces.push(Piece::Literal(text[from..start].to_owned()));
            }
            let (id, end) = self.enclosed(text, start, Role::Value, &offsets)?;
            pieces.push(Piece::Expression(id));
            from = end;
        }
        if from < text.len() {
            pieces.push(Piece::Literal(text[from..].to_owned()));
        }
        Ok(pieces)
    }

    /// Reads the expression whose `${{` is at `start`, and returns it with the offset after its end. The expression may
    /// itself contain a `}}`.
    fn enclosed(
        &mut self,
        text: &str,
        start: usize,
        role: Role,
        offsets: &ScalarOffsets,
    ) -> Result<(SnippetId, usize), Fault> {
        let from = start + 3;
        let mut first_fault = None;
        let ends = (from..text.len()).filter(|at| text.as_bytes()[*at..].starts_with(b"}}"));
        for end in ends.take(ENDS_MAX) {
            match analyze(&text[from..end], role) {
                Ok(script) => {
                    let id = self.snippet(&text[from..end], role, script, &|offset| offsets.at(from + offset))?;
                    return Ok((id, end + 2));
                }
                Err(fault) => first_fault = first_fault.or(Some((fault, text[from..end].trim()))),
            }
        }
        Err(match first_fault {
            Some((Fault { at, message }, shown)) => {
                Fault::new(offsets.at(from + at), format!("the expression `{shown}` is broken: {message}"))
            }
            None => {
                Fault::new(offsets.at(start), "this ${{ has no }}; if the value has a # or a comma, put it in quotes")
            }
        })
    }

    /// Adds a snippet to the plan and its function to the module. `at` maps an offset in `text` to an offset in the
    /// file.
    fn snippet(
        &mut self,
        text: &str,
        role: Role,
        script: Script,
        at: &dyn Fn(usize) -> usize,
    ) -> Result<SnippetId, Fault> {
        if self.snippets.len() >= SNIPPETS_MAX {
            return Err(Fault::new(at(0), format!("limit expressionsPerFlow={SNIPPETS_MAX} was reached")));
        }
        let mut inputs = SnippetInputs::default();
        for mention in &script.mentions {
            self.resolve(mention, at(mention.at), role, &mut inputs)?;
        }
        let steps = inputs.steps.iter().flatten();
        let reads: Vec<Slot> = inputs.variables.values().chain(steps.map(|(_, slot)| slot)).copied().collect();
        for slot in &reads {
            self.names.is_read[*slot] = true;
        }
        let path = if role == Role::Code { None } else { script.path };
        let path = path.and_then(|names| match &names[..] {
            [steps, id, rest @ ..] if steps == "steps" => Some((*inputs.steps.as_ref()?.get(id)?, rest.to_vec())),
            names => Some((*inputs.variables.get(&names[0])?, names[1..].to_vec())),
        });

        let location = self.file.location(at(text.len() - text.trim_start().len()));
        let (before, after) = role.frame();
        self.functions.write(&format!("{}{before}", inputs.prologue()), |_| location);
        self.functions.write(text, |offset| self.file.location(at(offset)));
        self.functions.write(&format!("{}}},", after.trim_start()), |_| location);
        let text = shorten(text.trim().to_owned(), 200);
        self.snippets.push(Snippet { text, location, reads, path, mutates: script.mutates });
        Ok(self.snippets.len() - 1)
    }

    fn resolve(
        &mut self,
        Mention { name, member, .. }: &Mention,
        at: usize,
        role: Role,
        inputs: &mut SnippetInputs,
    ) -> Result<(), Fault> {
        let refuse = |message: &str| Err(Fault::new(at, message));
        match (name.as_str(), self.names.variable(name), member) {
            ("steps", _, Some(id)) => {
                inputs.steps.get_or_insert_default().insert(id.clone(), self.names.step(id, at)?);
            }
            ("steps", _, None) => inputs.steps.get_or_insert_default().extend(self.names.earlier_steps()),
            (_, Some(KEY), _) if !self.has_key => return refuse("only what a step does has an idempotencyKey"),
            (_, Some(SECRETS), None) => return refuse("name the secret in place, as in secrets.API_TOKEN"),
            (_, Some(slot), member) => {
                if slot == SECRETS
                    && let Some(secret) = member
                {
                    check_secret_name(secret).map_err(|why| Fault::new(at, why))?;
                    let Some(secrets) = &mut self.secrets else {
                        return refuse("secrets can be read only by http, code and set, since all else is recorded");
                    };
                    secrets.insert(secret.into());
                }
                inputs.variables.insert(name.clone(), slot);
            }
            ("fetch" | "state", ..) if role == Role::Code => self.has_side_effects = true,
            ("fetch" | "state", ..) => return refuse(&format!("only a code step can use `{name}`")),
            _ if GLOBALS.split(' ').chain(ERRORS.split(", ")).any(|global| global == name) => {}
            _ => {
                let known = self.names.variables.iter().map(|(name, _)| name.as_str()).chain(["steps"]);
                let advice = if self.names.earlier_steps().any(|(id, _)| id == *name) {
                    format!("; did you mean `steps.{name}`?")
                } else {
                    suggestion(name, known)
                };
                return refuse(&format!("`{name}` is not known here{advice}"));
            }
        }
        Ok(())
    }
}

fn sole_expression(pieces: &[Piece]) -> Option<SnippetId> {
    match pieces {
        [Piece::Expression(only)] => Some(*only),
        // A YAML block scalar ends with a line break, which does not make the value a text.
        [Piece::Expression(only), Piece::Literal(rest)] if rest == "\n" => Some(*only),
        _ => None,
    }
}

impl SnippetInputs {
    /// Returns the start of the snippet's function, which takes `state` and then the values that the snippet reads.
    fn prologue(&self) -> String {
        let count = self.steps.as_ref().map_or(0, BTreeMap::len);
        let names = self.variables.keys().cloned().chain((0..count).map(|index| format!("$step{index}")));
        let mut code = format!("(state, {}) => {{ ", names.collect::<Vec<_>>().join(", "));
        if let Some(steps) = &self.steps {
            let fields =
                steps.keys().enumerate().map(|(index, id)| format!("[{}]: $step{index}", serde_json::json!(id)));
            code += &format!("const steps = {{ {} }}; ", fields.collect::<Vec<_>>().join(", "));
        }
        if self.variables.contains_key("secrets") {
            code += "secrets = { get(name) { return this[name]; }, ...secrets }; ";
        }
        code
    }
}
