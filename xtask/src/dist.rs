//! Builds the release archive, which holds the binary for this platform, the manual, the examples and all licences.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context as _;

use crate::{command, run, run_to_success, target};

pub fn build() -> anyhow::Result<()> {
    run("cargo build --profile dist --locked --package stepwell", &[])?;
    let name = format!("stepwell-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let parent = target()?.join("dist");
    let binary = parent.join("stepwell");
    let folder = parent.join(&name);
    std::fs::remove_dir_all(&folder).ok();
    std::fs::create_dir_all(&folder)?;
    run_to_success(command("cp -R README.md CHANGELOG.md LICENSE docs examples", &[]).arg(binary).arg(&folder))?;
    run_to_success(command("strip", &[]).arg(folder.join("stepwell")))?;
    std::fs::write(folder.join("THIRD-PARTY-LICENSES"), licences()?)?;
    let archive = format!("{name}.tar.gz");
    run_to_success(command("tar -czf", &[archive.clone(), name]).current_dir(&parent))?;
    println!("{}", parent.join(archive).display());
    Ok(())
}

fn output(line: &str) -> anyhow::Result<String> {
    let output = command(line, &[]).output()?;
    anyhow::ensure!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the licence texts of the linked libraries, including the licences of the C code that they contain.
fn licences() -> anyhow::Result<String> {
    let tree = output("cargo tree --locked --package stepwell --edges normal,no-proc-macro --prefix none")?;
    let linked = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));
    let metadata: serde_json::Value =
        serde_json::from_str(&output("cargo metadata --locked --format-version 1 --filter-platform host-tuple")?)?;
    let mut text = String::new();
    for package in metadata["packages"].as_array().context("Cargo lists no packages")? {
        let [name, version, licence, manifest] =
            ["name", "version", "license", "manifest_path"].map(|field| package[field].as_str().unwrap_or_default());
        if !linked.contains(&*format!("{name} v{version}")) {
            continue;
        }
        let Some(folder) = Path::new(manifest).parent() else { continue };
        text += &format!("\n===== {name} {version} ({licence}) =====\n");
        for file in walkdir::WalkDir::new(folder).max_depth(3).sort_by_file_name() {
            let file = file?;
            let kinds = ["LICENSE", "LICENCE", "NOTICE", "COPYING"];
            let name = file.file_name().to_string_lossy().to_uppercase();
            if file.file_type().is_file() && kinds.iter().any(|kind| name.starts_with(kind)) {
                text += &format!("\n{}", String::from_utf8_lossy(&std::fs::read(file.path())?));
            }
        }
    }
    Ok(text)
}
