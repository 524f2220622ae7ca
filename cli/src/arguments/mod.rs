//! Arguments that several commands share.

mod filter;
mod json;

use clap::Args;

pub use filter::Filter;
pub use json::{Input, Payload, read_json};

#[derive(Args)]
pub struct RunName {
    /// A run's id, or a workflow id for its latest run
    #[arg(id = "run", value_name = "RUN")]
    pub name: String,
}

#[derive(Args)]
pub struct VersionChoice {
    /// The code to run: the same version as the old run, or the published version
    #[arg(id = "version", long = "version", value_name = "WHICH")]
    #[arg(value_parser = ["same", "published"], default_value = "same")]
    which: String,
}

impl VersionChoice {
    pub fn chosen(&self) -> stepwell_model::VersionChoice {
        stepwell_views::from_label(&self.which).expect("the parser accepts only the API's values")
    }
}

#[derive(Args)]
pub struct Resend {
    /// Allow steps that run again to repeat side effects that have happened, or may have
    #[arg(long)]
    pub resend: bool,
}

#[derive(Args)]
pub struct Paging {
    /// The number of items to show, up to 1,000
    #[arg(long, default_value = "20")]
    limit: String,
    /// Continue from the cursor that the previous page printed
    #[arg(long)]
    cursor: Option<String>,
}

impl Paging {
    pub fn query(&self) -> [(&str, Option<&str>); 2] {
        [("limit", Some(&self.limit)), ("cursor", self.cursor.as_deref())]
    }
}
