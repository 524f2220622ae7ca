//! `stepwell backup`, `restore` and `migrate`

mod archive;
mod credentials;
mod export;
mod import;

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::output;
use crate::settings::{AdminSettings, StoreSettings};

#[derive(Args)]
pub struct Backup {
    file: PathBuf,
    #[command(flatten)]
    admin: AdminSettings,
}

#[derive(Args)]
pub struct Restore {
    file: PathBuf,
    /// Declare that the original deployment did nothing after this backup, as in a planned move. Runs then need no
    /// release, and credentials need no confirmation
    #[arg(long)]
    original_stopped: bool,
    #[command(flatten)]
    store: StoreSettings,
}

impl Backup {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let (runs, lost) = export::export(&self.admin.connect().await?.0, &self.file).await?;
        report(json, json!({ "runs": runs }), format!("Wrote {runs} runs to {}.", self.file.display()));
        anyhow::ensure!(lost == 0, "the backup can be restored, but lacks {lost} values that the engine has lost");
        Ok(())
    }
}

const RELEASE_ADVICE: &str = "The original may have carried the open runs on, so each waits for a release before it makes \
    a change with no key. `stepwell runs --needs-release` lists them.";

impl Restore {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        // The whole file is read first, so that a damaged file changes nothing.
        archive::Reader::open(&self.file)?.try_for_each(|entry| entry.map(drop))?;
        let store = stepwell_store::open(&self.store.url()?).await?;
        let runs = import::import(&*store, archive::Reader::open(&self.file)?, self.original_stopped).await?;
        let next = "Start the services, and then let the workflows go on with `stepwell workflows resume --all`";
        report(json, json!({ "runs": runs }), format!("Restored {runs} runs. {next}."));
        if !self.original_stopped {
            output::note(RELEASE_ADVICE);
            output::note(credentials::ADVICE);
        }
        Ok(())
    }
}

pub async fn migrate(store: &StoreSettings, json: bool) -> anyhow::Result<()> {
    let (before, after) = stepwell_store::migrate(&store.url()?).await?;
    let text = if before == after { "is up to date at" } else { "was brought to" };
    report(json, json!({ "before": before, "after": after }), format!("The store's schema {text} version {after}."));
    Ok(())
}

fn report(json: bool, data: serde_json::Value, text: String) {
    if json { output::json(&data.to_string()) } else { output::note(text) }
}
