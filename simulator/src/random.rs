//! Random choices, drawn from the same seeded source that the services use.

use std::time::Duration;

pub fn below(bound: u64) -> u64 {
    u64::from_le_bytes(stepwell_ambient::random()) % bound
}

pub fn one_in(count: u64) -> bool {
    below(count) == 0
}

/// Like [`one_in`], but always returns false for a count of 0.
pub fn rarely(count: u64) -> bool {
    count > 0 && one_in(count)
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len() as u64) as usize].clone()
}

/// Returns up to `max` milliseconds. Every order of magnitude is equally likely, because races happen at every scale.
pub fn millis(max: u64) -> u64 {
    below((max >> below(max.ilog2().into())) + 1)
}

pub fn duration(max: u64) -> Duration {
    Duration::from_millis(millis(max))
}

pub async fn sleep(max: u64) {
    tokio::time::sleep(duration(max)).await;
}
