//! One page of a list, and the cursor that leads to the next page.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{RunId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Where the next page starts. A search for something rare may return few items or none, and continue from here.
    pub next: Option<Cursor>,
}

impl<T> Page<T> {
    /// Builds a page. The caller passes more than `limit` items if there is another page.
    pub fn of(items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> Cursor) -> Self {
        Self { items, next: None }.cut(limit, cursor)
    }

    /// Shortens the page if it would not fit in a message.
    pub fn fitting(self, cursor: impl Fn(&T) -> Cursor) -> Self
    where
        T: Serialize,
    {
        let length =
            crate::pieces(&self.items, 2 * crate::PAGE_BYTES, crate::codec::length).next().map_or(0, <[T]>::len);
        self.cut(length, cursor)
    }

    fn cut(mut self, length: usize, cursor: impl Fn(&T) -> Cursor) -> Self {
        if self.items.len() > length {
            self.items.truncate(length);
            self.next = self.items.last().map(cursor);
        }
        self
    }
}

/// Identifies the last record that was examined for a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub at: Timestamp,
    pub id: RunId,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.at.0, self.id)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(at, id): (&str, &str)| Some(Self { at: Timestamp(at.parse().ok()?), id: id.parse().ok()? });
        text.split_once('_').and_then(parse).ok_or("the cursor is not one that a list gave as nextCursor")
    }
}
