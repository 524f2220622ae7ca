//! Tests of the Web APIs. Most cases are in `js/test`.

use std::path::Path;

use serde_json::json;

use super::*;

/// Returns a bench whose workflow runs `body` with the file's cases as `cases`.
fn bench(file: &str, body: &str) -> Bench {
    let read =
        |file| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("js/test").join(file)).unwrap();
    let main = module(&format!("import cases from './{file}';"), body);
    Bench::of_files(&[("main.ts", &main), (file, &read(file)), ("assert.js", &read("assert.js"))])
}

#[test]
fn the_web_apis_behave_as_in_browsers() {
    let body = "return step.run('all', async () => {
        const failures = [];
        for (const [name, check] of Object.entries(cases)) await Promise.try(check).catch((error) => failures.push(`${name}: ${error}`));
        return [failures, Object.keys(cases).length > 0];
    })";
    let files: Vec<_> = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("js/test/web")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let file = format!("web/{}", file.unwrap().file_name().display());
        assert_eq!(bench(&file, body).finish(), Ok(json!([[], true])), "{file}");
    }
}

#[test]
fn the_console_formats_values() {
    let mut bench = bench("console.js", "return Object.values(cases).flatMap((check) => check())");
    let expected = bench.finish().unwrap();
    assert_eq!(bench.logs().len(), expected.as_array().unwrap().len());
    for (line, expected) in bench.logs().iter().zip(expected.as_array().unwrap()) {
        let text = shorten(expected[1].as_str().unwrap().to_owned(), 8 * 1024);
        assert_eq!((&json!(line.level), &line.message), (&expected[0], &text));
    }
}

#[test]
fn timers_fire_in_order_and_can_be_cleared() {
    let body = "return step.run('s', () => new Promise((done) => {
        const seen = [];
        clearTimeout(setTimeout(() => seen.push('cleared'), 1));
        setTimeout(() => seen.push('first'));
        setTimeout((value) => seen.push(value), 0, 'second');
        const interval = setInterval(() => { if (seen.push('tick') === 4) { clearInterval(interval); done(seen) } }, 2);
        setInterval(() => {}, 1);
    }))";
    assert_eq!(output(body), json!(["first", "second", "tick", "tick"]));
    let thrown =
        "await step.run('s', () => new Promise(() => setTimeout(() => { throw new Error('late') })), { retries: 0 })";
    assert_eq!(failure(thrown).message, "late");
}
