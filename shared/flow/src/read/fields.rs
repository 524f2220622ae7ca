//! Reads the keys of a mapping. They are checked against the JSON Schema that editors use, so that the reader and the
//! schema cannot drift apart.

use std::sync::LazyLock;

use serde_json::Value;

use super::fault::{Fault, suggestion};
use super::yaml::{Entry, Node};

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../../schemas/flow.schema.json")).expect("the schema is JSON")
});

/// Returns the keys that the schema allows in `part`, which is one of the schema's definitions or "flow".
pub(super) fn keys(part: &str) -> impl Iterator<Item = &'static str> + use<> {
    let definition = SCHEMA["definitions"].get(part).unwrap_or(&SCHEMA);
    definition["properties"].as_object().into_iter().flat_map(|properties| properties.keys().map(String::as_str))
}

/// The entries of a mapping. Each entry is removed as it is read, so an entry that remains has no meaning there.
pub(super) struct Fields<'a> {
    pub at: usize,
    part: &'a str,
    entries: Vec<(&'a str, usize, &'a Node)>,
}

impl<'a> Fields<'a> {
    pub fn empty(at: usize, part: &'a str) -> Self {
        Self { at, part, entries: Vec::new() }
    }

    pub fn of(node: &'a Node, part: &'a str) -> Result<Self, Fault> {
        let mut fields = Self::empty(node.span.start, part);
        fields.add_all(node, part)?;
        Ok(fields)
    }

    /// Adds the entries of `node`, which must be keys of `part`. Later error messages name `part`.
    pub fn add_all(&mut self, node: &'a Node, part: &'a str) -> Result<(), Fault> {
        self.part = part;
        for Entry { key, at, value } in
            node.map()?.iter().filter(|entry| part != "flow" || !entry.key.starts_with("x-"))
        {
            if !keys(part).any(|known| known == key) {
                let is_step_key = keys("step").any(|known| known == key);
                let advice = if is_step_key && !matches!(part, "flow" | "undo" | "stepDefaults") {
                    format!("; it belongs to the step, so indent it as far as `{part}`")
                } else {
                    suggestion(key, keys(part))
                };
                return Err(Fault::new(*at, format!("{} has no key `{key}`{advice}", name_of(part))));
            }
            self.add(key, *at, value)?;
        }
        Ok(())
    }

    pub fn add(&mut self, key: &'a str, at: usize, value: &'a Node) -> Result<(), Fault> {
        if self.entries.iter().any(|(other, ..)| *other == key) {
            return Err(Fault::new(at, format!("`{key}` is given twice")));
        }
        self.entries.push((key, at, value));
        Ok(())
    }

    pub fn take(&mut self, key: &str) -> Option<&'a Node> {
        let index = self.entries.iter().position(|(other, ..)| *other == key)?;
        Some(self.entries.remove(index).2)
    }

    pub fn require(&mut self, key: &str) -> Result<&'a Node, Fault> {
        self.take(key).ok_or_else(|| Fault::new(self.at, format!("{} needs `{key}`", name_of(self.part))))
    }

    /// Removes and returns the entry that has one of these keys, if there is any. It is an error if there are several.
    pub fn take_one_of(&mut self, keys: &[&str]) -> Result<Option<(&'a str, &'a Node)>, Fault> {
        let present: Vec<_> = self.entries.extract_if(.., |(key, ..)| keys.contains(key)).collect();
        match present[..] {
            [(one, ..), (other, at, _), ..] => {
                Err(Fault::new(at, format!("`{other}` cannot be used along with `{one}`")))
            }
            _ => Ok(present.first().map(|(key, _, value)| (*key, *value))),
        }
    }

    pub fn take_rest(&mut self) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
        std::mem::take(&mut self.entries).into_iter().map(|(key, _, value)| (key, value))
    }

    pub fn finish(self, kind: &str) -> Result<(), Fault> {
        match self.entries.first() {
            Some((key, at, _)) => Err(Fault::new(*at, format!("`{key}` has no meaning for `{kind}`"))),
            None => Ok(()),
        }
    }
}

fn name_of(part: &str) -> String {
    if matches!(part, "flow" | "step" | "case") { format!("a {part}") } else { format!("`{part}`") }
}
