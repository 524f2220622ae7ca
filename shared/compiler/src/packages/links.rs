//! Records what imports of packages, and imports inside packages, resolve to. They are resolved on the user's machine,
//! and the result is uploaded as one of the source files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stepwell_model::bundle::{Problem, Sources};

use crate::problem;

pub const PATH: &str = "node_modules/.stepwell/links.json";

/// The links of each importing file, by the file's path.
pub type Links = BTreeMap<String, FileLinks>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileLinks {
    /// Whether Node treats the file as an ES module. Such a file expects Node's default import of CommonJS, which is
    /// all of `module.exports`, whatever `__esModule` says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub native: bool,
    /// The link for each specifier. A package that is not installed has no link.
    pub imports: BTreeMap<String, Link>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Link {
    File(String),
    /// The import is refused. The string is the reason, for the user.
    Refused(String),
}

impl FileLinks {
    /// Returns the strings that go into a version's hash. The reasons for refusals are left out, because a later
    /// release may word them differently.
    pub fn hash_inputs(&self) -> impl Iterator<Item = &str> {
        let files = self.imports.iter().filter_map(|(specifier, link)| match link {
            Link::File(path) => Some([specifier.as_str(), path]),
            Link::Refused(_) => None,
        });
        files.flatten().chain(self.native.then_some("native"))
    }
}

pub fn read(sources: &Sources) -> Result<Links, Problem> {
    let parse =
        |text: &String| serde_json::from_str(text).map_err(|error| problem(PATH, format!("not valid: {error}")));
    sources.get(PATH).map_or_else(|| Ok(Links::new()), parse)
}

pub fn text(links: &Links) -> String {
    serde_json::to_string(links).expect("all keys are strings")
}
