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
    for path in read {
        write(&dir, path, "import './deep/my data.json'");
    }
    for path in left_out {
        write(&dir, path, b"'credentials.json' \xff");
    }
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
    for n in 0..MAX_FILES {
        write(&dir, &format!("{n}.ts"), "");
    }
    assert!(problem(dir.path()).contains("more than 5000 source files"));
}

#[test]
fn extensions_are_case_insensitive() {
    let dir = TempDir::new().unwrap();
    write(&dir, "a.TS", "import 'stepwell'; import data from './data.JSON'; export const n: number = data;");
    write(&dir, "data.JSON", "1");
    write(&dir, "B.Flow.YAML", "steps: []");
    write(&dir, "c.FLOW.Json", r#"{"steps": []}"#);
    for path in ["a.D.TS", "a.TEST.ts"] {
        write(&dir, path, "import 'stepwell'");
    }
    let bundles = crate::compile(&read_own_files(dir.path()).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(bundles.iter().map(|bundle| &bundle.entry)), ["B.Flow.YAML", "c.FLOW.Json", "a.TS"]);
}

#[test]
fn a_file_that_looks_like_a_workflow_but_is_not_read_is_named() {
    let dir = TempDir::new().unwrap();
    let script = "import { workflow } from 'stepwell'";
    let named = [
        ("a.cts", script),
        ("b.ts.txt", script),
        ("c.tsx", script),
        ("d-flow.yaml", "steps: []"),
        ("e.flow", "steps: []"),
        ("f.flow.toml", "steps = []"),
        ("g.flow.yaml.txt", "steps: []"),
        ("h.yml", "name: h\nsteps: []"),
        ("sub/flow.yaml", "steps: []"),
    ];
    let others = [
        ("page.tsx", "import 'react'"),
        ("cloudbuild.yaml", "steps: []"),
        ("flow.schema.json", "steps"),
        ("x.flow.yaml", "steps: []"),
        ("x.flow.yaml.bak", "steps: []"),
        ("x.ts", script),
    ];
    for (path, text) in named.iter().chain(&others) {
        write(&dir, path, text);
    }
    let found = crate::misnamed_files(dir.path());
    assert_eq!(Vec::from_iter(found.iter().map(|problem| &problem.file)), named.map(|(path, _)| path));
    let sent = crate::compile(&[("c.tsx".to_owned(), script.to_owned())].into());
    assert!(sent.unwrap_err()[0].to_string().starts_with("c.tsx: it looks like a workflow"));
}
