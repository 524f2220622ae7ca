//! Reads JSON arguments. The values stay text, so that numbers keep every digit.

use anyhow::Context as _;
use clap::Args;
use serde_json::value::RawValue;

#[derive(Args)]
pub struct Input {
    /// JSON, or @FILE for a file of JSON, or @- for standard input
    #[arg(long, value_name = "JSON|@FILE", allow_hyphen_values = true)]
    input: Option<String>,
}

impl Input {
    pub fn read(&self) -> anyhow::Result<Option<Box<RawValue>>> {
        read_json("--input", &self.input)
    }
}

// An input that can be given either with `--input` or as the last argument.
#[derive(Args)]
pub struct Payload {
    /// The same as --input
    #[arg(value_name = "JSON|@FILE", allow_negative_numbers = true, conflicts_with = "input")]
    value: Option<String>,
    #[command(flatten)]
    input: Input,
}

impl Payload {
    pub fn read(&self) -> anyhow::Result<Option<Box<RawValue>>> {
        Ok(read_json("the last argument", &self.value)?.or(self.input.read()?))
    }
}

/// Reads JSON from the argument itself, from `@FILE` or from `@-`. Error messages call the argument `name`.
pub fn read_json(name: &str, argument: &Option<String>) -> anyhow::Result<Option<Box<RawValue>>> {
    let Some(argument) = argument else { return Ok(None) };
    let (source, text) = match argument.strip_prefix('@') {
        None => (name, Ok(argument.to_owned())),
        Some("-") => ("standard input", std::io::read_to_string(std::io::stdin())),
        Some(path) => (path, std::fs::read_to_string(path)),
    };
    let text = text.with_context(|| format!("cannot read {source} as UTF-8 text"))?;
    let value = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    value.map(Some).with_context(|| format!("{source} is not JSON"))
}
