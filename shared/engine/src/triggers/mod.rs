//! Published events, and the triggers and waits that they match.
//!
//! A trigger message enters in `messages`, which drops repeats. `broadcast` delivers its event to the triggers that
//! `firing` selects and to the waiting steps in `event_waits`. An event that nothing uses goes to `dead_letters`, or
//! first to `unmatched_events` if a run may still look back on it. `webhooks` and `run_ends` fire triggers for webhook
//! requests and for runs that end.

pub(crate) mod broadcast;
pub(crate) mod dead_letters;
pub(crate) mod event_waits;
pub(crate) mod firing;
mod messages;
mod run_ends;
pub(crate) mod unmatched_events;
mod webhooks;
