//! Choices. They come from the same seeded source as the services' own.

use std::time::Duration;

pub fn below(bound: u64) -> u64 {
    u64::from_le_bytes(stepwell_ambient::random()) % bound
}

pub fn one_in(count: u64) -> bool {
    below(count) == 0
}

/// Never, for a count of 0.
pub fn rarely(count: u64) -> bool {
    count > 0 && one_in(count)
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len() as u64) as usize].clone()
}

/// Up to `most` milliseconds. Each order of magnitude is as likely as another, since races are at every scale.
pub fn millis(most: u64) -> u64 {
    below((most >> below(most.ilog2().into())) + 1)
}

pub fn time(most: u64) -> Duration {
    Duration::from_millis(millis(most))
}

pub async fn pause(most: u64) {
    tokio::time::sleep(time(most)).await;
}
