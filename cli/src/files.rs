//! Writes files that only their owner can read, because they hold secrets or records.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context as _;
use tempfile::NamedTempFile;

pub fn make_private_folder(path: &Path) -> anyhow::Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Creates a temporary file beside `path` that only its owner can read. [`persist`] moves the file to `path`.
pub fn create_temporary(path: &Path) -> anyhow::Result<NamedTempFile> {
    let folder = std::path::absolute(path)?.parent().context("a file needs a name")?.to_owned();
    NamedTempFile::new_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))
}

pub fn persist(file: NamedTempFile, path: &Path) -> anyhow::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let mut file = create_temporary(path)?;
    writeln!(file, "{}", text.trim_end())?;
    persist(file, path)
}

/// Returns the contents of a file. If the file does not exist, it is first created with the result of `make`.
pub fn read_or_create(path: &Path, make: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<String> {
    if !path.exists() {
        write_private(path, &make()?)?;
    }
    Ok(std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())
}
