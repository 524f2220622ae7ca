//! The TOML file of settings.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};

const DEFAULT_FILE: &str = "stepwell.toml";

/// Copies the settings file into the environment variables that are not set yet. It must be called before any thread is
/// started.
#[expect(unsafe_code, reason = "the environment can be changed only while there is one thread")]
pub fn prepare_environment(command: &clap::Command) -> anyhow::Result<()> {
    let mut variables = match settings_file(command) {
        Some(path) => {
            read_file(&path, command).with_context(|| format!("cannot use the settings in {}", path.display()))?
        }
        None => Vec::new(),
    };
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    // Without a fixed zone, `new Date().getHours()` would replay differently on an executor in another time zone.
    variables.push(("TZ".to_owned(), "UTC".to_owned()));
    for (name, value) in variables {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

fn settings_file(command: &clap::Command) -> Option<PathBuf> {
    // Errors are ignored here, because a required setting that is missing may be in the file.
    let matches = command.clone().ignore_errors(true).try_get_matches().ok()?;
    let named = matches.subcommand().and_then(|(_, matches)| matches.get_one::<PathBuf>("config")).cloned();
    named.or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists()))
}

fn read_file(path: &Path, command: &clap::Command) -> anyhow::Result<Vec<(String, String)>> {
    let known: Vec<_> = command
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter_map(|argument| argument.get_env())
        .collect();
    let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let variable = |(key, value): (String, toml::Value)| {
        let name = format!("STEPWELL_{}", key.to_uppercase().replace('-', "_"));
        let value = match value.as_array() {
            Some(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
            None => text(&value),
        };
        if !known.iter().any(|known| **known == *name) || value.contains('\0') {
            bail!("{key:?} is not a setting; keys are the flags' names, such as executor-slots");
        }
        // The certificate's path is relative to the settings file, so that the two can be moved together.
        if name == "STEPWELL_NATS_CA"
            && let Some(folder) = path.parent()
        {
            return Ok((name, folder.join(&value).display().to_string()));
        }
        Ok((name, value))
    };
    std::fs::read_to_string(path)?.parse::<toml::Table>()?.into_iter().map(variable).collect()
}
