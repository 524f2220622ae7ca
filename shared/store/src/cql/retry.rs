//! Retries at startup. Some failures pass by themselves, and others need an operator to fix something.

use std::time::{Duration, Instant};

use anyhow::Result;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind as Setup, DbError, ExecutionError,
    MetadataError, NewSessionError, RequestAttemptError,
};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A failure that waiting does not fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);

/// Repeats `attempt` until it succeeds or fails with [`Misconfigured`].
pub async fn retry_transient_failures<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut next_warning = Instant::now();
    loop {
        match attempt().await {
            Err(error) if !error.is::<Misconfigured>() => {
                if let Some((DbError::Unauthorized, why)) = error.downcast_ref().and_then(server_error) {
                    return Err(Misconfigured(format!("grant the store's user the permission it lacks: {why}")).into());
                }
                if Instant::now() >= next_warning {
                    tracing::warn!("waiting for the store: {error:#}");
                    next_warning = Instant::now() + WARNING_INTERVAL;
                }
            }
            result => return result,
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// Returns the server's error and message, if it was the server that failed the request.
pub fn server_error(error: &ExecutionError) -> Option<(&DbError, &str)> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, why)) => Some((error, why)),
        _ => None,
    }
}

pub fn explain(error: NewSessionError) -> anyhow::Error {
    let NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
        last_connection_error: cause,
    })) = &error
    else {
        return error.into();
    };
    match advice(cause) {
        Some(advice) => Misconfigured(advice).into(),
        None => anyhow::anyhow!("{cause}; check the URL's host and port, and whether the server demands TLS"),
    }
}

fn advice(error: &ConnectionError) -> Option<String> {
    match error {
        ConnectionError::IoError(error) => Some(match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(why) => format!(
                "the store's certificate is not trusted ({why}); give its authority with ?ca=PATH, and have each \
                 node's IP address in its certificate"
            ),
            other => format!("TLS with the store failed ({other}); check that this port of the server speaks TLS"),
        }),
        ConnectionError::ConnectionSetupRequestError(error) => match error.get_error() {
            Setup::MissingAuthentication => {
                Some("the store demands credentials; give them as scylla://user:password@host/keyspace".into())
            }
            // A server that cannot read its roles yet reports that with the same code.
            Setup::DbError(DbError::AuthenticationError, why)
                if !["consistency", "timed out", "Unable to perform"].iter().any(|sign| why.contains(sign)) =>
            {
                Some("the store refused the user or password; correct them in its URL, percent-encoded".into())
            }
            _ => None,
        },
        _ => None,
    }
}
