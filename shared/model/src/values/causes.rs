//! The errors behind an error: JavaScript's `cause`, and the `errors` of an `AggregateError`.

use serde::{Deserialize, Serialize};

use crate::{Failure, shorten};

/// The limit on the total number of causes of one failure. The sandbox's `js/causes.js` has the same limit.
const COUNT_MAX: usize = 16;
const TEXT_BYTES_MAX: usize = 1024;
/// Once the causes take this many bytes, further causes keep only their name and message.
const DETAILS_BYTES_MAX: usize = 8 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Causes {
    pub cause: Option<Box<Cause>>,
    pub errors: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The error's class. Any value can be a cause, and a value that is not an error has no name.
    pub name: Option<String>,
    /// The error's message, or the JSON text of a value that is not an error.
    pub message: String,
    /// The stack's frames, without a heading.
    pub stack: Option<String>,
    /// The error's own properties, as in [`Failure::properties`].
    pub properties: Option<String>,
    pub causes: Causes,
}

/// How much of the limits the causes have used so far.
#[derive(Default)]
struct BudgetUsed {
    count: usize,
    bytes: usize,
}

impl Failure {
    /// Attaches as much of `causes` as the limits allow.
    pub fn with_causes(self, causes: Causes) -> Self {
        let causes = causes.bounded(&mut BudgetUsed::default());
        Self { causes: (causes != Causes::default()).then(|| Box::new(causes)), ..self }
    }

    /// Copies the causes of `other`, for a failure that wraps `other` and quotes its message.
    pub fn with_causes_of(self, other: &Failure) -> Self {
        Self { causes: other.causes.clone(), ..self }
    }

    /// Returns the name, message, stack frames and causes, on several lines.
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

    fn bounded(self, used: &mut BudgetUsed) -> Self {
        Self {
            cause: self.cause.and_then(|cause| cause.bounded(used)).map(Box::new),
            errors: self.errors.into_iter().filter_map(|error| error.bounded(used)).collect(),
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
    fn bounded(mut self, used: &mut BudgetUsed) -> Option<Self> {
        if used.count == COUNT_MAX {
            return None;
        }
        let has_room = used.bytes < DETAILS_BYTES_MAX;
        self.name = self.name.map(|name| shorten(name, 256));
        self.message = shorten(self.message, TEXT_BYTES_MAX);
        if !has_room {
            self.stack = None;
            self.properties = None;
        }
        self.stack = self.stack.map(|stack| shorten(stack, TEXT_BYTES_MAX));
        self.properties = self.properties.filter(|json| json.len() <= TEXT_BYTES_MAX);
        used.count += 1;
        used.bytes += self.own_weight();
        self.causes = self.causes.bounded(used);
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
