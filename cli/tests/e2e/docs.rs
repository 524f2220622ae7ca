//! The manual's tables name everything that the product has, its code works, and its links lead somewhere.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use stepwell_testbed::CommandOutput;

use crate::{BINARY, dev};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn words<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(move |word| word.starts_with(prefix))
}

#[track_caller]
fn assert_listed<'a>(page_name: &str, names: impl Iterator<Item = &'a str>) {
    let (page, names) = (page(page_name), names.collect::<Vec<_>>());
    let missing: Vec<_> = names.iter().filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert!(names.len() > 5 && missing.is_empty(), "docs/{page_name}.md lacks {missing:?}");
}

#[test]
fn every_error_code_is_explained() {
    // Serde's error for an unknown variant lists all the variants.
    let listed = serde_json::from_str::<stepwell_model::Code>("\"?\"").unwrap_err().to_string();
    assert_listed("errors", listed.split('`').skip(3).step_by(2));
}

#[test]
fn every_setting_is_explained() {
    let help =
        |command| String::from_utf8(Command::new(BINARY).args([command, "--help"]).output().unwrap().stdout).unwrap();
    assert_listed("settings", words(&["dev", "serve", "runs", "bootstrap"].map(help).concat(), "STEPWELL_"));
}

#[tokio::test]
async fn every_metric_is_explained() {
    let dev = dev(&[]).await;
    dev.api.run("hello", Value::Null).await;
    dev.api.runs("").await;
    let metrics = dev.api.text("/metrics").await;
    assert_listed("operations", metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()));
}

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let pages = files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Returns the language and the code of each fenced code block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// Returns the file name from the block's opening comment. A block that has such a name is a whole file.
fn file_name(code: &str) -> Option<&str> {
    let name = code.lines().next()?.strip_prefix(['/', '#'])?.trim_start_matches('/').trim();
    Some(name).filter(|name| !name.contains(' ') && [".ts", ".flow.yaml"].iter().any(|end| name.ends_with(end)))
}

#[tokio::test]
async fn whole_files_load_and_pass_their_tests() {
    let mut tested = 0;
    for (_, page) in pages() {
        let folder = tempfile::tempdir().unwrap();
        let stepwell =
            async |name| CommandOutput::of(stepwell_testbed::command(BINARY.as_ref(), folder.path()), &[name]).await;
        for (name, code) in blocks(&page).filter_map(|(_, code)| Some((file_name(code)?, code))) {
            std::fs::write(folder.path().join(name), code).unwrap();
            stepwell(if stepwell_compiler::is_test(name) { "test" } else { "check" }).await.succeeded();
            tested += usize::from(stepwell_compiler::is_test(name));
        }
    }
    assert!(tested >= 3);
}

#[test]
fn fragments_are_well_formed() {
    let mut count = 0;
    for (path, page) in pages() {
        for (language, code) in blocks(&page).filter(|(_, code)| file_name(code).is_none()) {
            let compiles = |code: String| {
                let problems =
                    stepwell_compiler::compile(&[("a.ts".to_owned(), format!("import 'stepwell';{code}"))].into());
                // The files that a fragment imports do not exist here, so problems with imports are ignored.
                problems
                    .err()
                    .into_iter()
                    .flatten()
                    .all(|problem| code.contains("import ") && problem.message.contains('"'))
            };
            let is_sound = match (language, std::env::var_os("STEPWELL_TEST_PYTHON")) {
                ("ts", _) => compiles(code.to_owned()) || compiles(format!("async () => {{\n{code}}}")),
                ("python", Some(python)) => {
                    let parse = "import ast, sys; ast.parse(sys.argv[1])";
                    Command::new(python).args(["-c", parse, code]).status().unwrap().success()
                }
                _ => continue,
            };
            assert!(is_sound, "{}:\n{code}", path.display());
            count += 1;
        }
    }
    assert!(count > 5);
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        for link in
            prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
            let resolves = if fragment.is_empty() {
                target.exists()
            } else {
                std::fs::read_to_string(target).is_ok_and(has_heading)
            };
            assert!(resolves, "{}: {link}", path.display());
        }
    }
}
