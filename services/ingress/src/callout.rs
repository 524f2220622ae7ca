//! The NATS auth callout. NATS asks the ingress whether a user that is not in its configuration may connect.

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
use stepwell_model::messages::GetNatsUser;
use stepwell_model::{NatsUser, Timestamp, check_organization_name};

use crate::Ingress;

const CONCURRENT_REQUESTS_MAX: usize = 256;

/// The key that signs the callout's responses. The NATS configuration has its public half.
#[derive(Clone)]
pub struct SigningKey(Arc<KeyPair>);

impl std::str::FromStr for SigningKey {
    type Err = &'static str;

    fn from_str(seed: &str) -> Result<Self, Self::Err> {
        match KeyPair::from_seed(seed) {
            Ok(pair) if seed.starts_with("SA") => Ok(Self(Arc::new(pair))),
            _ => Err("the key must be the seed of a NATS account"),
        }
    }
}

impl SigningKey {
    pub fn generate_seed() -> anyhow::Result<String> {
        Ok(KeyPair::new_account().seed()?)
    }

    pub fn public(&self) -> String {
        self.0.public_key()
    }

    /// Returns a signed JWT in the format that NATS expects.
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
    nats: AuthorizationRequest,
}

#[derive(Deserialize)]
struct AuthorizationRequest {
    server_id: Server,
    /// A key that NATS generates for this connection, so that the response is valid for no other connection.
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

/// Responds to authorization requests. Only NATS servers can publish them, so their signatures need no check.
pub(crate) async fn serve(ingress: Arc<Ingress>, key: SigningKey, requests: Messages) {
    let reply = async |message| {
        if let Err(error) = respond(&ingress, &key, message).await {
            tracing::warn!("cannot tell NATS whether a client may connect: {error:#}");
        }
    };
    requests.for_each_concurrent(CONCURRENT_REQUESTS_MAX, reply).await;
}

async fn respond(ingress: &Ingress, key: &SigningKey, message: Message) -> anyhow::Result<()> {
    let Some(inbox) = message.reply else { return Ok(()) };
    let claims = message.payload.split(|byte| *byte == b'.').nth(1).context("the question is not a JWT")?;
    let Claims { nats: AuthorizationRequest { server_id, user_nkey, connect_opts } } =
        serde_json::from_slice(&BASE64.decode(claims)?)?;
    let mut response = match authenticate(ingress, &connect_opts).await? {
        // NATS gives the client no reason, so an operator can find the reason only in the log.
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
            // NATS would treat an omitted limit as zero.
            let permissions = json!({
                "type": "user", "pub": { "allow": publish }, "sub": { "allow": subscribe },
                "subs": -1, "data": -1, "payload": -1,
            });
            json!({ "jwt": key.token(&user_nkey, &account(user.account), permissions)? })
        }
        None => json!({ "error": "the user or password is wrong" }),
    };
    response["type"] = "authorization_response".into();
    ingress.bus.nats.publish(inbox, key.token(&user_nkey, &server_id.id, response)?.into()).await
}

async fn authenticate(ingress: &Ingress, Credentials { user, pass }: &Credentials) -> anyhow::Result<Option<NatsUser>> {
    let organization = user.strip_prefix(USER_PREFIX).filter(|name| check_organization_name(name).is_ok());
    let Some(organization) = organization else { return Ok(None) };
    let found = tokio::time::timeout(REQUEST_TIMEOUT, ingress.links.to(0).send(GetNatsUser(organization.into())));
    Ok(found.await.context("the scheduler did not answer")??.filter(|user| user.password_hash == NatsUser::hash(pass)))
}
