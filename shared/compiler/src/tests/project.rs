use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::{MAX_BYTES, MAX_FILES, read_own_files};

pub fn write(dir: &TempDir, path: &str, content: impl AsRef<[u8]>) {
    let path = dir.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn paths(dir: &Path) -> Vec<String> {
    read_own_files(dir).unwrap().into_keys().collect()
}

fn problem(dir: &Path) -> String {
    read_own_files(dir).unwrap_err().to_string()
}

#[test]
fn only_sources_are_read() {
    // The project's own folder may be hidden.
    let dir = TempDir::with_prefix(".project").unwrap();
    let read = ["a.ts", "b.mts", "c.js", "deep/er/d.mjs", "deep/my data.json", "latest.ts"];
    let left_out = [
        "a.d.ts",
        "b.d.mts",
        "a.test.ts",
        ".hidden.ts",
        ".git/a.ts",
        "deep/node_modules/a.js",
        "target/a.js",
        "notes.md",
        "credentials.json",
        "data.json",
    ];
    read.iter().for_each(|path| write(&dir, path, "import './deep/my data.json'"));
    left_out.iter().for_each(|path| write(&dir, path, b"'credentials.json' \xff"));
    assert_eq!(paths(dir.path()), read);
    assert_eq!(read_own_files(dir.path()).unwrap()["a.ts"], "import './deep/my data.json'");
}

#[cfg(unix)]
#[test]
fn links_are_followed_unless_they_lead_nowhere() {
    let dir = TempDir::new().unwrap();
    write(&dir, "shared/a.ts", "");
    write(&dir, "project/b.ts", "");
    let project = dir.path().join("project");
    for (link, target) in [("lib", "../shared"), ("circle", "."), ("dangling.ts", "gone.ts")] {
        std::os::unix::fs::symlink(target, project.join(link)).unwrap();
    }
    assert_eq!(paths(&project), ["b.ts", "lib/a.ts"]);
}

#[test]
fn problems_name_the_cause() {
    let dir = TempDir::new().unwrap();
    assert!(problem(&dir.path().join("gone")).contains("gone: cannot open the project's folder"));

    write(&dir, "d/a.ts", b"\xff");
    assert!(problem(&dir.path().join("d/a.ts")).contains("cannot open the project's folder"));
    assert!(problem(dir.path()).starts_with("d/a.ts: the text is not UTF-8"));

    write(&dir, "d/a.ts", " ".repeat(MAX_BYTES));
    assert_eq!(paths(dir.path()), ["d/a.ts"]);
    write(&dir, "0.ts", " ");
    assert!(problem(dir.path()).contains("more than 8 MiB"));

    write(&dir, "d/a.ts", "");
    (0..MAX_FILES).for_each(|n| write(&dir, &format!("{n}.ts"), ""));
    assert!(problem(dir.path()).contains("more than 5000 source files"));
}
