//! The forms that workflow code takes between a project folder and a sandbox.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Definition;

/// A project's files, keyed by their path from the project's root with `/` between folders. The files of npm packages,
/// and the targets of the imports among them, are below [`Bundle::PACKAGES`].
pub type Sources = BTreeMap<String, String>;

/// One file that may export workflows, and all that it imports, as plain JavaScript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub entry: String,
    pub modules: BTreeMap<String, Module>,
    /// The SHA-256 hash of the paths and source texts, in hex. The hash does not depend on the compiler's release.
    pub source_hash: String,
    /// Set if the workflow is a flow. The entry module then holds the flow's expressions and code.
    pub flow: Option<FlowFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowFile {
    pub text: String,
    /// The encoded plan that the interpreter follows. It is stored so that a version keeps its meaning even if a later
    /// release parses the text differently.
    pub plan: bytes::Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub code: String,
    /// The path that each import resolves to. `stepwell` is not listed.
    pub imports: BTreeMap<String, String>,
    /// Sorted pairs of a location in `code` and the source location that it came from. The list is empty if `code` has
    /// the same lines as the source.
    pub source_map: Vec<(SourceLocation, SourceLocation)>,
}

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SourceLocation {
    pub line: u32,
    pub column: u32,
}

impl Bundle {
    /// The prefix of the paths of packages' files.
    pub const PACKAGES: &str = "node_modules/";
    /// The prefix of the paths of modules that the compiler generates, which have no source file.
    pub const GENERATED: &str = "node_modules/.stepwell/";
}

impl Module {
    pub fn source_location(&self, generated: SourceLocation) -> Option<SourceLocation> {
        if self.source_map.is_empty() {
            return Some(generated);
        }
        let after = self.source_map.partition_point(|(location, _)| *location <= generated);
        Some(self.source_map.get(after.checked_sub(1)?)?.1)
    }
}

/// A bundle with the workflows that it exports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub bundle: Bundle,
    pub workflows: Vec<Definition>,
}

/// A reason why a project cannot be deployed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub file: String,
    #[serde(flatten)]
    pub location: Option<SourceLocation>,
    pub message: String,
    /// The text of the line that has the problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Problem {
    pub fn new(file: impl ToString, location: Option<SourceLocation>, message: impl ToString) -> Self {
        Self { file: file.to_string(), location, message: message.to_string(), text: None }
    }
}

/// Returns whether the file at this path is a flow.
pub fn is_flow(path: &str) -> bool {
    flow_stem(path).is_some()
}

/// Returns a flow's path without its extension, which may be in upper or lower case. Returns `None` for other files.
pub fn flow_stem(path: &str) -> Option<&str> {
    if path.starts_with(Bundle::PACKAGES) {
        return None;
    }
    let lower = path.to_ascii_lowercase();
    let stem = [".flow.yaml", ".flow.yml", ".flow.json"].iter().find_map(|end| lower.strip_suffix(end))?;
    Some(&path[..stem.len()])
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location {
            Some(SourceLocation { line, column }) => write!(f, "{}:{line}:{column}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }?;
        let Some((text, SourceLocation { line, column })) = self.text.as_ref().zip(self.location) else {
            return Ok(());
        };
        // Only the text around the column is shown, because one line of JSON can be a whole file.
        let cut = (column as usize).saturating_sub(80);
        let shown: String = text.chars().skip(cut).take(140).map(|c| if c.is_control() { ' ' } else { c }).collect();
        write!(f, "\n{line:>5} | {shown}\n      | {:>1$}", "^", column as usize - cut)
    }
}
