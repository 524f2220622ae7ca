//! The NATS users to which the API has issued credentials for an organization, and how to close their connections.
//!
//! Stock clients receive replies on `_INBOX.>`, and no permission can distinguish one client's inbox from another's. So
//! each organization has its own NATS account, which receives only that organization's replies.

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::json;

use crate::{Bus, REQUEST_TIMEOUT, subjects};

/// The prefix of a user's name, before the organization. No user in the NATS settings has a name with this prefix.
pub const USER_PREFIX: &str = "org-";

pub fn account(number: u32) -> String {
    format!("ORGANIZATION_{number}")
}

#[derive(Deserialize)]
struct ConnectionList {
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
    let request = json!({ "acc": account(number), "limit": 65_536 }).to_string();
    let answers = bus.nats.request_many(subjects::CONNECTIONS.into(), request.into()).await?;
    anyhow::ensure!(!answers.is_empty(), "no NATS server listed its connections");
    for answer in answers {
        let ConnectionList { server, data } =
            serde_json::from_slice(&answer).context("NATS did not list its connections")?;
        for Client { cid } in data.connections.into_iter().flatten() {
            let request = json!({ "cid": cid }).to_string().into();
            bus.nats.request(subjects::disconnect(&server.id).into(), request, REQUEST_TIMEOUT, None).await?;
        }
    }
    Ok(())
}
