//! Configures the accounts that keep clients from receiving each other's replies, and the auth callout that admits
//! users to those accounts.

use serde_json::{Value, json};

use crate::config::MAIN_ACCOUNT;

#[derive(Clone, Debug)]
pub struct Tenants {
    /// The public key of the auth callout service, which the server asks about every user that it does not know.
    pub issuer: String,
    /// The accounts for the users that the auth callout admits.
    pub accounts: Vec<String>,
    /// The configured users that each get an account of their own.
    pub isolated_users: Vec<String>,
    /// The subjects on which all of these accounts can send to the main account. A user's permissions narrow them.
    pub send_subject: String,
    /// The subjects on which all of these accounts can receive from the main account. A user's permissions narrow them.
    pub receive_subject: String,
}

impl Tenants {
    pub(crate) fn add_to(&self, settings: &mut Value) {
        let main = &mut settings["accounts"][MAIN_ACCOUNT];
        let users = main["users"].as_array_mut().expect("the main account has users");
        // These users bypass the auth callout, so they can connect while that service is down.
        let known: Vec<Value> = users.iter().map(|user| user["user"].clone()).collect();
        let isolated: Vec<Value> =
            users.extract_if(.., |user| self.isolated_users.iter().any(|name| user["user"] == *name)).collect();
        main["exports"] = json!([{ "service": self.send_subject }, { "stream": self.receive_subject }]);

        let imports = json!([
            { "service": { "account": MAIN_ACCOUNT, "subject": self.send_subject } },
            { "stream": { "account": MAIN_ACCOUNT, "subject": self.receive_subject } },
        ]);
        for name in &self.accounts {
            settings["accounts"][name] = json!({ "imports": imports });
        }
        for user in &isolated {
            let name = user["user"].as_str().expect("a user has a name");
            settings["accounts"][name] = json!({ "imports": imports, "users": [user] });
        }
        settings["authorization"] =
            json!({ "auth_callout": { "issuer": self.issuer, "account": MAIN_ACCOUNT, "auth_users": known } });
    }
}
