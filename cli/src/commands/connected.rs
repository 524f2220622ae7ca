//! `stepwell console`, `env` and `queues`, whose only arguments are the connection settings.

use serde_json::json;
use stepwell_model::label;
use stepwell_views::lists::Queues;

use crate::client::Connection;
use crate::output;

pub async fn console(connection: &Connection, json: bool) -> anyhow::Result<()> {
    let link = connection.client()?.sign_in_link().await?;
    output::json_or_text(&json!({ "url": link }).to_string(), json, &link);
    Ok(())
}

pub fn env(connection: &Connection, json: bool) -> anyhow::Result<()> {
    let client = connection.client()?;
    let url = client.url.as_str().trim_end_matches('/');
    let key = &client.key;
    let line = format!("export STEPWELL_URL={} STEPWELL_API_KEY={}", shlex::try_quote(url)?, shlex::try_quote(key)?);
    output::json_or_text(&json!({ "url": url, "apiKey": key }).to_string(), json, line);
    Ok(())
}

pub async fn queues(connection: &Connection, json: bool) -> anyhow::Result<()> {
    let response = connection.client()?.get::<Queues>(&["tasks"], &[]).await?;
    let header = ["QUEUE", "ENVIRONMENT", "WAITING", "RUNNING", "OLDEST", "HAS WORKER"];
    output::list(&response, json, header, |queue| {
        [
            queue.name.to_string(),
            label(queue.environment),
            queue.waiting.to_string(),
            queue.running.to_string(),
            output::or_blank(&queue.oldest_waiting_since),
            queue.has_worker.to_string(),
        ]
    });
    Ok(())
}
