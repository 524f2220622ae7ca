//! Limits on the size of a project.

use stepwell_model::bundle::Problem;

use crate::{WHOLE_PROJECT, problem};

pub const MAX_FILES: usize = 5_000;
/// The limit on the total size of all source files.
pub const MAX_BYTES: usize = 8 << 20;
/// The limit on the total size of all bundles. Each bundle holds its own copy of a shared file, so this total can be
/// many times the size of the sources.
pub const MAX_BUNDLED_BYTES: usize = 128 << 20;
pub const MAX_PATH_BYTES: usize = 1024;
pub const MAX_PROBLEMS: usize = 100;

pub fn check(files: usize, bytes: usize) -> Result<(), Problem> {
    let excess = if files > MAX_FILES {
        format!("{MAX_FILES} source files")
    } else if bytes > MAX_BYTES {
        format!("{} MiB of source text", MAX_BYTES >> 20)
    } else {
        return Ok(());
    };
    let message = format!(
        "the project has more than {excess}, counting what it imports of packages; \
         keep workflows in a folder of their own, or import less"
    );
    Err(problem(WHOLE_PROJECT, message))
}

/// Checks the total size of all bundles. `lengths` yields each file's length once for every bundle that holds the file.
pub fn check_bundled(lengths: impl Iterator<Item = usize>) -> Result<(), Problem> {
    // Even an empty module takes memory.
    const MIN_MODULE_BYTES: usize = 512;
    let mut total = 0;
    for length in lengths {
        total += length.max(MIN_MODULE_BYTES);
        if total > MAX_BUNDLED_BYTES {
            let message = format!(
                "the workflow files, each counted with all that it imports, exceed {} MiB; \
                 import less in each, or split the project",
                MAX_BUNDLED_BYTES >> 20
            );
            return Err(problem(WHOLE_PROJECT, message));
        }
    }
    Ok(())
}
