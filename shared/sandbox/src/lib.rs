//! Runs workflow code in QuickJS, as a [`stepwell_context::Guest`].
//!
//! A [`Sandbox`] serves one run at a time, of one [`Program`]. Its whole JavaScript heap is one block of memory, and
//! between runs that block is overwritten with a copy taken before the first. So nothing can carry over from run to
//! run, and a run starts with its modules already loaded.

mod arguments;
mod collation;
mod commands;
mod describe;
mod guard;
mod guest;
mod heap;
mod loader;
mod natives;
mod program;
mod rejections;
mod requests;
mod run;
mod sandbox;
mod script;
mod snippets;
mod thread_clock;
mod thrown;
mod trap;
mod web;

#[cfg(test)]
mod tests;

pub use describe::describe;
pub use guard::Watch;
pub use program::Program;
pub use sandbox::Sandbox;
pub use script::Script;
pub use snippets::{Argument, Snippet, SnippetRunner};
pub use thread_clock::ThreadClock;
pub use trap::CrashGuard;

/// A thread that calls into a sandbox needs at least this much stack.
pub const THREAD_STACK_BYTES: usize = 16 * 1024 * 1024;
