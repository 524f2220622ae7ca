//! Workflows that import npm packages: small ones written here, and real ones from the repository's `node_modules`.

use std::path::Path;

use serde_json::json;

use super::*;

type Files<'a> = &'a [(&'a str, &'a str)];

/// `main` as a project in `dir`, with the packages that it reaches.
fn gathered(dir: &Path, main: String) -> Sources {
    stepwell_compiler::add_packages(dir, &[("main.ts".to_owned(), main)].into()).0.unwrap()
}

fn bench(sources: &Sources) -> Bench {
    Bench::of_files(&Vec::from_iter(sources.iter().map(|(path, text)| (&**path, &**text))))
}

/// `files` are those of the package `p`.
fn with_package(top: &str, body: &str, files: Files) -> Sources {
    let dir = tempfile::tempdir().unwrap();
    let package = dir.path().join("node_modules/p");
    std::fs::create_dir_all(&package).unwrap();
    for (name, text) in [("package.json", r#"{ "name": "p", "version": "1" }"#)].iter().chain(files) {
        std::fs::write(package.join(name), text).unwrap();
    }
    gathered(dir.path(), module(top, body))
}

fn with_real_packages(top: &str, body: &str) -> Option<Bench> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    if !root.join("node_modules").exists() {
        assert!(std::env::var_os("CI").is_none(), "CI must test real packages; run `npm ci`");
        // Past the capture of a test's output.
        std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPING a test of real packages: run `npm ci`\n").unwrap();
        return None;
    }
    Some(bench(&gathered(&root, module(top, body))))
}

#[test]
fn zod_validates_and_is_loaded_before_any_run() {
    let body = "const user = z.object({ name: z.string().min(2), age: z.coerce.number() });
        return [user.parse({ name: 'Ada', age: '36' }), user.safeParse({ name: 'A', age: 1 }).error.issues[0].code]";
    for specifier in ["zod", "zod/v3"] {
        let Some(mut bench) = with_real_packages(&format!("import {{ z }} from '{specifier}';"), body) else { return };
        assert_eq!(bench.finish(), Ok(json!([{ "name": "Ada", "age": 36 }, "too_small"])));
        assert!(bench.sandbox.unwrap().preloaded, "{specifier}");
    }
}

#[test]
fn ky_sends_its_requests_through_the_step() {
    let body = "return step.run('s', async () => [
        await ky.post('orders', { prefixUrl: 'http://a.test', json: { id: 7 }, searchParams: { dry: 1 } }).json(),
        await ky.get('http://a.test/gone').catch((error) => error instanceof HTTPError && error.response.status),
    ], { retries: 0 })";
    let Some(bench) = with_real_packages("import ky, { HTTPError } from 'ky';", body) else { return };
    let mut bench = bench.answering(&[Reply::Status(200), Reply::Status(404)]);
    assert_eq!(bench.finish(), Ok(json!([1, 404])));
    let sent = format!("{:?}", bench.requests[0]);
    assert!(["POST", "/orders", "dry=1", r#"{\"id\":7}"#].iter().all(|part| sent.contains(part)), "{sent}");
}

#[test]
fn common_js_and_es_modules_import_each_other() {
    let compiled = "Object.defineProperty(exports, '__esModule', { value: true }); exports.default = 1; exports.a = 2";
    let cases: &[(&str, &str, Files, Json)] = &[
        (
            "import f, { a } from 'p';",
            "[f(), a]",
            &[("index.js", "function f() { return 1 } f['a'] = 2; module.exports = f; return; // The end.")],
            json!([1, 2]),
        ),
        ("import one, { a } from 'p';", "[one, a]", &[("index.js", compiled)], json!([1, 2])),
        (
            "import { all } from 'p';",
            "all",
            &[("index.mjs", "import all from './c.cjs'; export { all }"), ("c.cjs", compiled)],
            json!({ "default": 1, "a": 2 }),
        ),
        ("import * as p from 'p';", "p.b", &[("index.js", "Object.assign(this, { b: 3 })")], json!(3)),
        (
            "",
            "Object.keys(await import('p'))",
            &[
                ("index.js", "export * from './all'"),
                ("all.js", "module.exports = { a: 1, 'b-c': 2, ...require('./more'), get e() { require('fs') } }"),
                ("more.js", "Object.defineProperty(exports, 'd', { get: () => 4, enumerable: true })"),
            ],
            json!(["a", "b-c", "d", "e"]),
        ),
        (
            "import { early, late } from 'p';",
            "[early, late()]",
            &[
                ("index.js", "exports.a = 1; Object.assign(exports, require('./other')); exports.b = 2"),
                ("other.js", "const p = require('./'); exports.early = Object.keys(p); exports.late = () => p.b"),
            ],
            json!([["a"], 2]),
        ),
        (
            "import p from 'p'; import data from 'p/data.json';",
            "[p.data === data, p.module.__esModule, p.module.default]",
            &[
                ("index.js", "module.exports = { data: require('./data'), module: require('./module.mjs') }"),
                ("module.mjs", "import data from './data.json' with { type: 'json' }; export default data.a"),
                ("data.json", r#"{ "a": 5 }"#),
            ],
            json!([true, true, 5]),
        ),
        (
            "import p from 'p';",
            "p",
            &[(
                "index.js",
                "const own = (process) => process.env;
                module.exports = [process.env.NODE_ENV, !process.env.DEBUG, typeof process, own({ env: 1 }), !global.a]",
            )],
            json!(["production", true, "undefined", 1, true]),
        ),
        (
            "import p from 'p';",
            "[globalThis.loads ?? 0, p(), p()]",
            &[
                ("index.js", "module.exports = () => require('./lazy')"),
                ("lazy.js", "module.exports = globalThis.loads = (globalThis.loads ?? 0) + 1"),
            ],
            json!([0, 1, 1]),
        ),
    ];
    for (top, value, files, expected) in cases {
        let mut bench = bench(&with_package(top, &format!("return {value}"), files));
        assert_eq!(bench.finish().as_ref(), Ok(expected), "{files:?}");
    }
}

#[test]
fn an_optional_built_in_throws_only_when_it_is_reached() {
    let index = "try { require('node:os') } catch (error) { exports.code = error.code }
        exports.direct = async () => require('fs');
        exports.through = async () => require('./files.mjs');
        exports.later = () => import('net');";
    let body = "return [p.code, ...await Promise.all([p.direct, p.through, p.later].map((f) => f().catch(String)))]";
    let files = [("index.js", index), ("files.mjs", "import 'path'")];
    let output = bench(&with_package("import p from 'p';", body, &files)).finish().unwrap();
    assert_eq!(output[0], "MODULE_NOT_FOUND");
    for (index, place, name) in [(1, "index.js:2:46", "fs"), (2, "files.mjs:1:8", "path"), (3, "index.js:4:38", "net")]
    {
        let start =
            format!("Error: package \"p\" fails at node_modules/p@1/{place}: cannot import \"{name}\": the sandbox");
        assert!(output[index].as_str().unwrap().starts_with(&start), "{}", output[index]);
    }
}

#[test]
fn a_package_that_throws_as_it_loads_is_reported_at_the_users_import() {
    for (text, expected) in [
        ("(function () { require('fs') })()", "index.js:1:24: cannot import \"fs\""),
        ("export const a = Buffer.from('')", "Buffer is not defined"),
    ] {
        let bundles = stepwell_compiler::compile(&with_package("\nimport 'p';", "", &[("index.js", text)])).unwrap();
        let problem = on_big_stack(|| crate::describe(bundles, &Arc::default(), |_| None)).unwrap_err()[0].to_string();
        assert!(problem.starts_with("main.ts:2:8: ") && problem.contains(expected), "{problem}");
    }
}

#[test]
fn traces_show_the_lines_of_the_user_and_of_the_package() {
    let files = [("index.js", "exports.fail = () =>\n  require('./bad')"), ("bad.js", "/*\n*/\nthrow new Error('no')")];
    let failure = bench(&with_package("import { fail } from 'p';", "\nfail()", &files)).finish().unwrap_err();
    let shown = format!("{failure:?}");
    for part in ["(node_modules/p@1/bad.js:3:", "(node_modules/p@1/index.js:2:", "(main.ts:4:"] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert!(!shown.contains("glue"), "{shown}");
}
