//! Explaining why a request failed.

/// Returns the root cause. The outer layers only say that a request failed.
pub(crate) fn cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}
