//! The errors behind an error: JavaScript's `cause`, and the `errors` of an `AggregateError`.

use serde::{Deserialize, Serialize};

use crate::{Failure, shorten};

/// Of all the causes of one failure together. `js/causes.js` of the sandbox has the same bound.
const COUNT_MAX: usize = 16;
const TEXT_BYTES_MAX: usize = 1024;
/// Once the causes have this many bytes, further ones keep only their name and message.
const DETAILS_BYTES_MAX: usize = 8 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Causes {
    pub cause: Option<Box<Cause>>,
    pub errors: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The error's class. Any value can be a cause, and one that is not an error has no name.
    pub name: Option<String>,
    /// For a value that is not an error, its JSON text.
    pub message: String,
    /// Only the frames, with no heading.
    pub stack: Option<String>,
    /// As in [`Failure::properties`].
    pub properties: Option<String>,
    pub causes: Causes,
}

/// What has been kept so far.
#[derive(Default)]
struct Kept {
    count: usize,
    bytes: usize,
}

impl Failure {
    /// Keeps as much of them as the bounds allow.
    pub fn with_causes(self, causes: Causes) -> Self {
        let causes = causes.bounded(&mut Kept::default());
        Self { causes: (causes != Causes::default()).then(|| Box::new(causes)), ..self }
    }

    /// For a failure that stands for `other`, and quotes its message.
    pub fn with_causes_of(self, other: &Failure) -> Self {
        Self { causes: other.causes.clone(), ..self }
    }

    /// The name, message, frames and causes, on several lines.
    pub fn explanation(&self) -> String {
        let mut text = format!("{}: {}", self.name, self.message);
        push_frames(&mut text, self.stack.as_deref());
        if let Some(causes) = &self.causes {
            causes.explain(&mut text);
        }
        text
    }
}

impl Causes {
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Cause> {
        self.cause.as_deref_mut().into_iter().chain(&mut self.errors)
    }

    fn bounded(self, kept: &mut Kept) -> Self {
        Self {
            cause: self.cause.and_then(|cause| cause.bounded(kept)).map(Box::new),
            errors: self.errors.into_iter().filter_map(|error| error.bounded(kept)).collect(),
        }
    }

    pub(crate) fn weight(&self) -> usize {
        let all = self.cause.as_deref().into_iter().chain(&self.errors);
        all.map(|cause| cause.own_weight() + cause.causes.weight()).sum()
    }

    fn explain(&self, text: &mut String) {
        let errors = self.errors.iter().enumerate().map(|(index, error)| (format!("Error {}", index + 1), error));
        for (label, cause) in errors.chain(self.cause.as_deref().map(|cause| ("Caused by".to_owned(), cause))) {
            let name = cause.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
            text.push_str(&format!("\n{label}: {name}{}", cause.message));
            push_frames(text, cause.stack.as_deref());
            cause.causes.explain(text);
        }
    }
}

impl Cause {
    fn bounded(mut self, kept: &mut Kept) -> Option<Self> {
        if kept.count == COUNT_MAX {
            return None;
        }
        let has_room = kept.bytes < DETAILS_BYTES_MAX;
        self.name = self.name.map(|name| shorten(name, 256));
        self.message = shorten(self.message, TEXT_BYTES_MAX);
        self.stack = self.stack.filter(|_| has_room).map(|stack| shorten(stack, TEXT_BYTES_MAX));
        self.properties = self.properties.filter(|json| has_room && json.len() <= TEXT_BYTES_MAX);
        kept.count += 1;
        kept.bytes += self.own_weight();
        self.causes = self.causes.bounded(kept);
        Some(self)
    }

    fn own_weight(&self) -> usize {
        self.message.len()
            + [&self.name, &self.stack, &self.properties].into_iter().flatten().map(String::len).sum::<usize>()
    }
}

fn push_frames(text: &mut String, stack: Option<&str>) {
    for frame in stack.unwrap_or_default().lines().filter(|line| line.starts_with("    at ")) {
        text.push('\n');
        text.push_str(frame);
    }
}
