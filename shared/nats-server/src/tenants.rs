//! Accounts that keep clients from hearing each other's replies, and the service that admits users to them.

use serde_json::{Value, json};

use crate::config::MAIN_ACCOUNT;

#[derive(Clone, Debug)]
pub struct Tenants {
    /// The public key of whoever answers when the server asks about a user that it does not know.
    pub issuer: String,
    /// For the users that it admits.
    pub accounts: Vec<String>,
    /// Known users that each get an account to themselves.
    pub apart: Vec<String>,
    /// What all of those accounts can send to the main one, and hear from it. Users' permissions narrow that.
    pub sends: String,
    pub hears: String,
}

impl Tenants {
    pub(crate) fn add_to(&self, settings: &mut Value) {
        let main = &mut settings["accounts"][MAIN_ACCOUNT];
        let users = main["users"].as_array_mut().expect("the main account has users");
        // These are never asked about, and so can connect while nobody answers.
        let known: Vec<Value> = users.iter().map(|user| user["user"].clone()).collect();
        let apart: Vec<Value> =
            users.extract_if(.., |user| self.apart.iter().any(|name| user["user"] == *name)).collect();
        main["exports"] = json!([{ "service": self.sends }, { "stream": self.hears }]);

        let imports = json!([
            { "service": { "account": MAIN_ACCOUNT, "subject": self.sends } },
            { "stream": { "account": MAIN_ACCOUNT, "subject": self.hears } },
        ]);
        for name in &self.accounts {
            settings["accounts"][name] = json!({ "imports": imports });
        }
        for user in &apart {
            let name = user["user"].as_str().expect("a user has a name");
            settings["accounts"][name] = json!({ "imports": imports, "users": [user] });
        }
        settings["authorization"] =
            json!({ "auth_callout": { "issuer": self.issuer, "account": MAIN_ACCOUNT, "auth_users": known } });
    }
}
