//! Parses YAML, and so also JSON, into a tree whose nodes know their position in the file.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, Span};
use serde_json::value::RawValue;

use super::fault::Fault;

const DEPTH_MAX: usize = 48;
/// The size limit of the tree with each alias expanded. A node weighs as much as its text, plus `NODE_WEIGHT`.
const WEIGHT_MAX: usize = 2 << 20;
const NODE_WEIGHT: usize = 16;

#[derive(Clone)]
pub(super) struct Node {
    /// The node's byte range in the file.
    pub span: Range<usize>,
    pub kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Null,
    /// The JSON of a boolean or a number, as it was written.
    Atom(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub at: usize,
    pub value: Node,
}

type SpannedEvent<'a> = (Event<'a>, Range<usize>);

struct Builder<'a> {
    events: Box<dyn Iterator<Item = Result<SpannedEvent<'a>, Fault>> + 'a>,
    /// The node of each anchor, with its weight and its height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    weight: usize,
}

pub(super) fn parse(text: &str) -> Result<Node, Fault> {
    let bytes = |span: Span| span.byte_range().unwrap_or_default();
    let events = Parser::new_from_str(text).map(move |event| {
        event.map(|(event, span)| (event, bytes(span))).map_err(|error| {
            let at = error.marker().byte_offset().unwrap_or(text.len()).min(text.len());
            let line = text[..at].rsplit('\n').next().into_iter().chain(text[at..].lines().next()).collect::<String>();
            let hint = if line.contains("${{") || line.matches(": ").count() > 1 {
                "; put a value that has an expression or a colon in quotes"
            } else {
                ""
            };
            Fault::new(at, format!("this is not valid YAML: {}{hint}", error.info()))
        })
    });
    let is_boundary = |event: &Event| {
        matches!(
            event,
            Event::StreamStart { .. }
                | Event::StreamEnd { .. }
                | Event::DocumentStart { .. }
                | Event::DocumentEnd { .. }
        )
    };
    let events = Box::new(events.filter(move |event| !event.as_ref().is_ok_and(|(event, _)| is_boundary(event))));
    let mut builder = Builder { events, anchors: HashMap::new(), weight: 0 };
    let (root, _) = builder.node(0)?.ok_or_else(|| Fault::new(0, "the file is empty"))?;
    while let Some((other, _)) = builder.node(0)? {
        if !matches!(other.kind, Kind::Null) {
            return Err(other.fault("a file holds one flow; move this one to a file of its own"));
        }
    }
    Ok(root)
}

impl Builder<'_> {
    /// Reads the next node, and returns it with its height. Returns `None` at the end of the enclosing collection or
    /// file.
    fn node(&mut self, depth: usize) -> Result<Option<(Node, usize)>, Fault> {
        let Some((event, span)) = self.events.next().transpose()? else { return Ok(None) };
        let at = span.start;
        let weight_before = self.weight;
        let (kind, height, anchor) = match event {
            Event::Scalar { tag: Some(tag), .. }
            | Event::SequenceStart { tag: Some(tag), .. }
            | Event::MappingStart { tag: Some(tag), .. }
                if !tag.is_yaml_core_schema_tag("str") =>
            {
                return Err(Fault::new(at, "YAML reads a value that begins with ! as a tag; put it in quotes"));
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.weigh(at, value.len(), depth)?;
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                (if is_plain { plain(&value) } else { Kind::Text(value.into_owned()) }, 0, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                let (items, height) = self.children(at, depth)?;
                (Kind::List(items), height, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                let (items, height) = self.children(at, depth)?;
                (Kind::Map(entries(items)?), height, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let known = self.anchors.get(&anchor_id).map(|(_, weight, height)| (*weight, *height));
                let (weight, height) =
                    known.ok_or_else(|| Fault::new(at, "an alias cannot be inside what it stands for"))?;
                self.weigh(at, weight, depth + height)?;
                return Ok(Some((self.anchors[&anchor_id].0.clone(), height)));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
            _ => return Err(Fault::new(at, "this is not understood")),
        };
        let node = Node { span, kind };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.weight - weight_before, height));
        }
        Ok(Some((node, height)))
    }

    fn children(&mut self, at: usize, depth: usize) -> Result<(Vec<Node>, usize), Fault> {
        self.weigh(at, 0, depth)?;
        let mut nodes = Vec::new();
        let mut highest = 0;
        while let Some((node, height)) = self.node(depth + 1)? {
            nodes.push(node);
            highest = highest.max(height);
        }
        Ok((nodes, highest + 1))
    }

    fn weigh(&mut self, at: usize, bytes: usize, depth: usize) -> Result<(), Fault> {
        self.weight += NODE_WEIGHT + bytes;
        if depth > DEPTH_MAX {
            Err(Fault::new(at, format!("limit flowDepth={DEPTH_MAX} was reached: this is nested too deeply")))
        } else if self.weight > WEIGHT_MAX {
            Err(Fault::new(
                at,
                format!("limit flowExpandedBytes={WEIGHT_MAX} was reached, with each alias written out"),
            ))
        } else {
            Ok(())
        }
    }
}

/// Interprets an unquoted scalar. Only a valid JSON number counts as a number, so `007`, `1_000` and `12:30` stay as
/// they were typed.
fn plain(text: &str) -> Kind {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Kind::Atom(text.to_ascii_lowercase()),
        _ if text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            && serde_json::from_str::<&RawValue>(text).is_ok() =>
        {
            Kind::Atom(text.to_owned())
        }
        _ => Kind::Text(text.to_owned()),
    }
}

/// Builds the entries of a mapping from alternating keys and values.
fn entries(nodes: Vec<Node>) -> Result<Vec<Entry>, Fault> {
    let mut nodes = nodes.into_iter();
    let mut own = Vec::new();
    let mut merged = Vec::new();
    let mut keys = HashSet::new();
    while let Some((key, mut value)) = nodes.next().zip(nodes.next()) {
        let at = key.span.start;
        let why = "a key must be plain text; an expression is written ${{ like.this }}";
        let key = key.scalar().ok_or_else(|| key.fault(why))?.to_owned();
        if key == "<<" {
            for source in if let Kind::List(sources) = &value.kind { sources } else { std::slice::from_ref(&value) } {
                merged.extend_from_slice(source.map()?);
            }
        } else if keys.insert(key.clone()) {
            // The parser gives an empty value the position of whatever comes next, so the key's position is used
            // instead.
            if matches!(value.kind, Kind::Null) {
                value.span = at..at;
            }
            own.push(Entry { key, at, value });
        } else {
            return Err(Fault::new(
                at,
                format!("`{key}` is given twice; if a new step begins here, put \"- \" before it"),
            ));
        }
    }
    own.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
    Ok(own)
}

impl Node {
    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.span.start, message)
    }

    pub fn scalar(&self) -> Option<&str> {
        if let Kind::Text(text) | Kind::Atom(text) = &self.kind { Some(text) } else { None }
    }

    pub fn text(&self) -> Result<&str, Fault> {
        self.scalar().ok_or_else(|| self.fault("expected text here"))
    }

    pub fn list(&self) -> Result<&[Self], Fault> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.fault("expected a list here, in which each item begins with \"- \"")),
        }
    }

    pub fn map(&self) -> Result<&[Entry], Fault> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            Kind::Null => Ok(&[]),
            _ => Err(self.fault("expected keys with values here, as in `key: value`")),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.map().ok()?.iter().find(|entry| entry.key == key)
    }

    pub fn boolean(&self) -> Result<bool, Fault> {
        self.scalar().and_then(|text| text.parse().ok()).ok_or_else(|| self.fault("expected true or false here"))
    }

    pub fn whole_number(&self, what: &str, range: std::ops::RangeInclusive<u32>) -> Result<u32, Fault> {
        let number = self.scalar().and_then(|text| text.parse().ok()).filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.fault(format!("{what} must be a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// Converts the node to JSON, without evaluating any expression in it.
    pub fn json(&self) -> serde_json::Value {
        match &self.kind {
            Kind::Null => serde_json::Value::Null,
            Kind::Atom(json) => serde_json::from_str(json).unwrap_or_else(|_| json.as_str().into()),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(Self::json).collect(),
            Kind::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.value.json())).collect(),
        }
    }
}
