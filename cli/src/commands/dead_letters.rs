//! `stepwell dead-letters`

use clap::Args;

use crate::arguments::Paging;
use crate::client::Connection;
use crate::output;

#[derive(Args)]
pub struct DeadLetters {
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

impl DeadLetters {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let answer = self.connection.client()?.get(&["dead-letters"], &self.paging.query()).await?;
        output::list(&answer, json, "deadLetters", ["AT", "EVENT", "REASON", "BODY"], |letter| {
            let reason = letter.object("reason").map(|reason| reason.text("message")).unwrap_or_default();
            [letter.text("at"), letter.text("event"), reason, letter.optional("body").unwrap_or(letter.text("bodyHex"))]
        })
    }
}
