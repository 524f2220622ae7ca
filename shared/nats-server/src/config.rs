//! Writes the server's configuration, and stores the port and the passwords across restarts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::Tenants;

pub const HOST: &str = "127.0.0.1";
pub const FILE: &str = "nats-server.conf";
pub const MAIN_ACCOUNT: &str = "STEPWELL";
const ACCESS_FILE: &str = "access.json";

/// A user and the subjects that it may use. An empty list allows nothing.
#[derive(Clone, Debug)]
pub struct User {
    /// The name may contain letters, digits, `-`, `_` and `.`, which need no escaping in a URL.
    pub name: String,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

/// The port and the passwords that make up the clients' URLs. They are stored so that clients can reconnect after a
/// restart.
#[derive(Default, Serialize, Deserialize)]
pub struct Access {
    pub port: Option<u16>,
    passwords: BTreeMap<String, String>,
}

impl Access {
    /// Loads the stored port and passwords, and generates a password for each new user.
    pub fn load(dir: &Path, users: &[User]) -> Result<Access> {
        ensure!(!users.is_empty(), "nats-server needs at least one user: with none it would let anyone in");
        let path = dir.join(ACCESS_FILE);
        let mut known: Access = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is damaged; delete it to get new passwords", path.display()))?,
            Err(error) if error.kind() == ErrorKind::NotFound => Access::default(),
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        let mut passwords = BTreeMap::new();
        for User { name, .. } in users {
            ensure!(
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
                "{name:?} cannot name a NATS user; use letters, digits, '-', '_' and '.'"
            );
            let password = known.passwords.remove(name).unwrap_or_else(|| hex::encode(rand::random::<[u8; 16]>()));
            passwords.insert(name.clone(), password);
        }
        Ok(Access { port: known.port, passwords })
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        write_secret(dir, ACCESS_FILE, self)
    }

    pub fn password(&self, user: &str) -> &str {
        self.passwords.get(user).unwrap_or_else(|| panic!("nats-server was started without the user {user:?}"))
    }
}

/// Writes the configuration file as JSON, which nats-server also accepts. The server runs in `dir`, so no path needs to
/// be quoted.
pub fn write(dir: &Path, users: &[User], tenants: Option<&Tenants>, access: &Access) -> Result<()> {
    let mut config = settings(users.iter().map(|user| (user, access.password(&user.name))), tenants);
    config["host"] = HOST.into();
    config["jetstream"]["store_dir"] = ".".into();
    write_secret(dir, FILE, &config)
}

/// Returns the settings that every server needs, wherever it runs, for these users and their passwords.
pub fn settings<'a>(users: impl Iterator<Item = (&'a User, &'a str)>, tenants: Option<&Tenants>) -> Value {
    let users = users.map(|(user, password)| {
        json!({
            "user": user.name,
            "password": password,
            "permissions": { "publish": allow_only(&user.publish), "subscribe": allow_only(&user.subscribe) },
        })
    });
    // Only the system account can ask whether the servers sync their writes, and can list and close connections. That
    // account has no user, so it exports those requests to the main account. CONNZ is imported under another subject,
    // because under the usual subject every account lists only its own connections.
    let (syncs, kick) = ("$SYS.REQ.SERVER.PING.JSZ", "$SYS.REQ.SERVER.*.KICK");
    let shared_requests = [(syncs, syncs), (kick, kick), ("$SYS.REQ.SERVER.PING.CONNZ", "$SYS.LENT.CONNZ")];
    let exports = shared_requests.map(|(subject, _)| json!({ "service": subject, "response_type": "stream" }));
    let imports = shared_requests
        .map(|(subject, to)| json!({ "service": { "account": "SYSTEM", "subject": subject }, "to": to }));
    let mut settings = json!({
        "max_payload": 8 << 20,
        "jetstream": { "sync_interval": "always" },
        "system_account": "SYSTEM",
        "accounts": {
            "SYSTEM": { "exports": exports },
            MAIN_ACCOUNT: { "jetstream": "enabled", "imports": imports, "users": Vec::from_iter(users) },
        },
    });
    if let Some(tenants) = tenants {
        tenants.add_to(&mut settings);
    }
    settings
}

fn allow_only(subjects: &[String]) -> Value {
    // The server treats an empty allow list as no restriction.
    if subjects.is_empty() { json!({ "deny": [">"] }) } else { json!({ "allow": subjects }) }
}

/// Replaces a file atomically. Only its owner can read the file, because it starts as a temporary file.
fn write_secret(dir: &Path, name: &str, content: &impl Serialize) -> Result<()> {
    let path = dir.join(name);
    let bytes = serde_json::to_vec_pretty(content)?;
    let written = NamedTempFile::new_in(dir).and_then(|mut file| {
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
