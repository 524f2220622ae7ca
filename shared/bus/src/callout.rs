//! The NATS users of organizations that the API has given credentials, and ending their connections.
//!
//! Stock clients hear replies on `_INBOX.>`, and no permission can tell one client's inbox from another's. So each
//! organization has a NATS account to itself, into which only its own replies come back.

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::json;

use crate::{Bus, REQUEST_TIMEOUT, subjects};

/// Unlike the name of any user in NATS's settings. The organization follows.
pub const USER_PREFIX: &str = "org-";

pub fn account(number: u32) -> String {
    format!("ORGANIZATION_{number}")
}

#[derive(Deserialize)]
struct Listed {
    server: Server,
    data: Connections,
}

#[derive(Deserialize)]
struct Server {
    id: String,
}

#[derive(Deserialize)]
struct Connections {
    connections: Option<Vec<Client>>,
}

#[derive(Deserialize)]
struct Client {
    cid: u64,
}

/// Closes the account's connections on every server that answers. NATS checks a password only when a client connects.
pub async fn disconnect(bus: &Bus, number: u32) -> anyhow::Result<()> {
    let which = json!({ "acc": account(number), "limit": 65_536 }).to_string();
    let answers = bus.nats.survey(subjects::CONNECTIONS.into(), which.into()).await?;
    anyhow::ensure!(!answers.is_empty(), "no NATS server listed its connections");
    for answer in answers {
        let Listed { server, data } = serde_json::from_slice(&answer).context("NATS did not list its connections")?;
        for Client { cid } in data.connections.into_iter().flatten() {
            let which = json!({ "cid": cid }).to_string().into();
            bus.nats.request(subjects::disconnect(&server.id).into(), which, REQUEST_TIMEOUT, None).await?;
        }
    }
    Ok(())
}
