//! Answering NATS when it asks whether a user that is not in its settings may connect.

use std::sync::Arc;

use anyhow::Context as _;
use async_nats::Message;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use futures_util::StreamExt;
use nkeys::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};
use stepwell_bus::callout::{USER_PREFIX, account};
use stepwell_bus::nats::Messages;
use stepwell_bus::{REQUEST_TIMEOUT, access};
use stepwell_model::access::{GetNatsUser, NatsUser};
use stepwell_model::{Timestamp, check_organization_name};

use crate::Ingress;

const AT_ONCE: usize = 256;

/// Signs the answers. NATS's settings have its public half.
#[derive(Clone)]
pub struct SigningKey(Arc<KeyPair>);

impl std::str::FromStr for SigningKey {
    type Err = &'static str;

    fn from_str(seed: &str) -> Result<Self, Self::Err> {
        let pair = KeyPair::from_seed(seed).ok().filter(|_| seed.starts_with("SA"));
        pair.map(|pair| Self(Arc::new(pair))).ok_or("the key must be the seed of a NATS account")
    }
}

impl SigningKey {
    pub fn generate_seed() -> anyhow::Result<String> {
        Ok(KeyPair::new_account().seed()?)
    }

    pub fn public(&self) -> String {
        self.0.public_key()
    }

    /// A JWT as NATS reads it.
    fn token(&self, subject: &str, audience: &str, mut nats: Value) -> anyhow::Result<String> {
        nats["version"] = 2.into();
        let issued = Timestamp::now().millis() / 1000;
        let claims = json!({ "iss": self.public(), "sub": subject, "aud": audience, "iat": issued, "nats": nats });
        let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", BASE64.encode(self.0.sign(signed.as_bytes())?)))
    }
}

#[derive(Deserialize)]
struct Claims {
    nats: Question,
}

#[derive(Deserialize)]
struct Question {
    server_id: Server,
    /// Made for this connection, so that the answer is good for no other.
    user_nkey: String,
    connect_opts: Credentials,
}

#[derive(Deserialize)]
struct Server {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    user: String,
    pass: String,
}

/// Only the servers can publish these questions, so their signatures need no check.
pub(crate) async fn serve(ingress: Arc<Ingress>, key: SigningKey, questions: Messages) {
    let reply = async |message| {
        if let Err(error) = answer(&ingress, &key, message).await {
            tracing::warn!("cannot tell NATS whether a client may connect: {error:#}");
        }
    };
    questions.for_each_concurrent(AT_ONCE, reply).await;
}

async fn answer(ingress: &Ingress, key: &SigningKey, message: Message) -> anyhow::Result<()> {
    let Some(inbox) = message.reply else { return Ok(()) };
    let claims = message.payload.split(|byte| *byte == b'.').nth(1).context("the question is not a JWT")?;
    let Claims { nats: Question { server_id, user_nkey, connect_opts } } =
        serde_json::from_slice(&BASE64.decode(claims)?)?;
    let mut verdict = match authenticate(ingress, &connect_opts).await? {
        // NATS gives a client no reason, so the log is the only place in which an operator can find it.
        Some(NatsUser { unconfirmed: true, organization, .. }) => {
            let why = format!(
                "the NATS password of {organization} was restored from a backup and is not confirmed; \
                 an admin can run `stepwell credentials confirm nats --organization {organization}`"
            );
            tracing::warn!("refused a NATS client: {why}");
            json!({ "error": why })
        }
        Some(user) => {
            let access::Permissions { publish, subscribe } = access::publisher(&user.organization);
            // A limit that is left out would be zero.
            let rights = json!({
                "type": "user", "pub": { "allow": publish }, "sub": { "allow": subscribe },
                "subs": -1, "data": -1, "payload": -1,
            });
            json!({ "jwt": key.token(&user_nkey, &account(user.account), rights)? })
        }
        None => json!({ "error": "the user or password is wrong" }),
    };
    verdict["type"] = "authorization_response".into();
    ingress.bus.nats.publish(inbox, key.token(&user_nkey, &server_id.id, verdict)?.into()).await
}

async fn authenticate(ingress: &Ingress, Credentials { user, pass }: &Credentials) -> anyhow::Result<Option<NatsUser>> {
    let organization = user.strip_prefix(USER_PREFIX).filter(|name| check_organization_name(name).is_ok());
    let Some(organization) = organization else { return Ok(None) };
    let found = tokio::time::timeout(REQUEST_TIMEOUT, ingress.links.to(0).send(GetNatsUser(organization.into())));
    Ok(found.await.context("the scheduler did not answer")??.filter(|user| user.password_hash == NatsUser::hash(pass)))
}
