//! Tests of how packages are found on disk. The sandbox's tests cover running the packages.

use std::path::Path;

use stepwell_model::bundle::{Bundle, Sources};
use tempfile::TempDir;

use super::project::write;
use crate::{MAX_BYTES, add_packages, compile, read_own_files};

type Files<'a> = &'a [(&'a str, &'a str)];

/// Creates a folder with a project in `app`. `text` is the second line of the project's workflow file.
fn folder(text: &str, files: Files) -> TempDir {
    let dir = TempDir::new().unwrap();
    write(&dir, "app/main.ts", format!("import 'stepwell';\n{text}"));
    for (path, text) in files {
        write(&dir, path, text);
    }
    dir
}

fn read(dir: &TempDir) -> Sources {
    let project = dir.path().join("app");
    let sources = add_packages(&project, &read_own_files(&project).unwrap()).0.unwrap();
    let name = dir.path().file_name().unwrap().to_str().unwrap();
    assert!(!format!("{sources:?}").contains(name), "{sources:?}");
    sources
}

fn bundle(dir: &TempDir) -> Bundle {
    compile(&read(dir)).unwrap().into_iter().find(|bundle| bundle.entry == "main.ts").unwrap()
}

fn packaged(dir: &TempDir) -> Vec<String> {
    let paths = read(dir).into_keys().filter(|path| !path.starts_with(Bundle::GENERATED));
    paths.filter_map(|path| Some(path.strip_prefix(Bundle::PACKAGES)?.to_owned())).collect()
}

fn problems(dir: &TempDir) -> Vec<String> {
    compile(&read(dir)).err().unwrap_or_default().iter().map(ToString::to_string).collect()
}

#[test]
fn package_json_picks_the_file() {
    let cases = [
        ("", r#""private": true"#, "index.js"),
        ("", r#""main": "a""#, "a.js"),
        ("", r#""main": "a.js", "module": "b.js""#, "b.js"),
        ("", r#""main": "a.js", "module": "a.js", "browser": "b.js""#, "b.js"),
        ("", r#""main": "a.js", "browser": { "./a.js": "./b.js" }"#, "b.js"),
        ("", r#""main": "a.js", "exports": "./b.js""#, "b.js"),
        ("", r#""exports": { "node": "./a.js", "worker": "./b.js", "default": "./a.js" }"#, "b.js"),
        ("", r#""exports": { "browser": { "require": "./a.js", "import": "./b.js" } }"#, "b.js"),
        ("", r#""exports": { "types": "./a.js", "default": "./b.js" }"#, "b.js"),
        ("/a", r#""private": true"#, "a.js"),
        ("/sub/b", r#""exports": { "./sub/*": "./*.js" }"#, "b.js"),
        ("/c.json", r#""private": true"#, "c.json"),
    ];
    for (subpath, fields, expected) in cases {
        let dir = folder(&format!("import '@s/p{subpath}'"), &[]);
        write(&dir, "node_modules/@s/p/package.json", format!(r#"{{ "name": "@s/p", "version": "1.2.3", {fields} }}"#));
        for file in ["index.js", "a.js", "b.js", "c.json"] {
            write(&dir, &format!("node_modules/@s/p/{file}"), "1");
        }
        assert_eq!(packaged(&dir), [format!("@s/p@1.2.3/{expected}")], "{fields}");
        assert!(bundle(&dir).modules.contains_key(&format!("node_modules/@s/p@1.2.3/{expected}")));
    }
}

#[test]
fn only_what_workflows_reach_is_read() {
    let index = "require('#inner'); require('fs'); require('dep');
        module.exports = process.env.NODE_ENV !== 'production' ? require('./development') : require('./production');";
    let manifest =
        r##"{ "name": "p", "version": "1", "imports": { "#inner": "./in.js" }, "browser": { "fs": false } }"##;
    let files = [
        ("app/lib.ts", "import 'p'; import { T } from 'server'; let t: T"),
        ("app/script.js", "import 'server'; import 'absent'; import 'node:fs'"),
        ("app/node_modules/server/index.js", "require('http')"),
        ("app/node_modules/p/package.json", manifest),
        ("app/node_modules/p/index.js", index),
        ("app/node_modules/p/in.js", ""),
        ("app/node_modules/p/development.js", ""),
        ("app/node_modules/p/production.js", ""),
        ("app/node_modules/p/node_modules/dep/package.json", r#"{ "name": "dep", "version": "2" }"#),
        ("app/node_modules/p/node_modules/dep/index.js", ""),
        ("app/node_modules/dep/index.js", ""),
    ];
    let dir = folder("import './lib'", &files);
    assert_eq!(packaged(&dir), [".empty.cjs", "dep@2/index.js", "p@1/in.js", "p@1/index.js", "p@1/production.js"]);
    assert_eq!(problems(&dir), [""; 0]);
}

#[cfg(unix)]
#[test]
fn the_version_follows_the_content_and_not_the_layout() {
    let install = |p: &str, dep: &str, text: &str, links: Files| {
        let dir = folder("import 'p'", &[]);
        write(&dir, &format!("{p}/package.json"), r#"{ "name": "p", "version": "1", "main": "src/main.ts" }"#);
        write(&dir, &format!("{p}/src/main.ts"), "export * from './more.js'");
        write(&dir, &format!("{p}/src/more.ts"), "import 'dep'; export const a: number = 1");
        write(&dir, &format!("{dep}/package.json"), r#"{ "name": "dep", "version": "1" }"#);
        write(&dir, &format!("{dep}/index.js"), text);
        for (link, target) in links {
            let link = dir.path().join(link);
            std::fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(dir.path().join(target), link).unwrap();
        }
        bundle(&dir)
    };
    let flat = install("app/node_modules/p", "app/node_modules/dep", "1", &[]);
    assert_eq!(flat, install("node_modules/p", "node_modules/p/node_modules/dep", "1", &[]));
    let (p, dep) = ("node_modules/.pnpm/p@1/node_modules/p", "node_modules/.pnpm/dep@1/node_modules/dep");
    let links = [("app/node_modules/p", p), ("node_modules/.pnpm/p@1/node_modules/dep", dep)];
    assert_eq!(flat, install(p, dep, "1", &links));
    assert_eq!(flat, install("packages/shared", "node_modules/dep", "1", &[("node_modules/p", "packages/shared")]));
    assert_ne!(flat.source_hash, install("node_modules/p", "node_modules/dep", "2", &[]).source_hash);
}

#[test]
fn two_copies_of_one_version_stay_apart() {
    let manifest = r#"{ "name": "p", "version": "1" }"#;
    let files = [
        ("node_modules/a/package.json", manifest),
        ("node_modules/a/index.js", "1"),
        ("node_modules/b/package.json", manifest),
        ("node_modules/b/index.js", "2"),
    ];
    assert_eq!(packaged(&folder("import 'a'; import 'b'", &files)), ["p@1/index.js", "p@1~2/index.js"]);
}

#[test]
fn the_projects_imports_field_leads_to_its_own_files() {
    let files =
        [("app/package.json", r##"{ "imports": { "#*": "./*.ts" } }"##), ("app/all.ts", "export * from '#main'")];
    let bundles = compile(&read(&folder("", &files))).unwrap();
    assert_eq!(Vec::from_iter(bundles[0].modules.keys()), ["all.ts", "main.ts"]);
}

#[test]
fn what_a_package_cannot_load_without_is_reported_at_the_users_import() {
    let built_in = "main.ts:2:8: package \"dep\" fails at node_modules/dep@1/index.js:2:9: cannot import \"fs\": \
                    the sandbox has no Node built-ins; use a package that runs in browsers or workers instead";
    let cases = [
        ("\nrequire('fs'); require('net')", built_in),
        ("export * from 'node:net'", "\"node:net\": the sandbox has no Node built-ins"),
        ("if (process.env.NODE_ENV === 'production') require('fs')", "no Node built-ins"),
        ("require('peer/sub')", "run `npm install peer`"),
        ("require('p/absent')", "there is no such file"),
        ("require('./addon.node')", "dep@1/addon.node is not JavaScript"),
        ("require('../../secret.json')", "leads out of"),
        ("require('p/../../secret.json')", "leads out of"),
        ("require('../../app/private.json')", "leads out of"),
        ("(", "fails at node_modules/dep@1/index.js:1:2"),
    ];
    for (text, expected) in cases {
        let files = [
            ("node_modules/p/package.json", "{}"),
            ("node_modules/p/index.js", "import 'dep'; import './index.js'"),
            ("node_modules/dep/package.json", r#"{ "name": "dep", "version": "1" }"#),
            ("node_modules/dep/index.js", text),
            ("node_modules/dep/addon.node", ""),
            ("secret.json", "\"hush\""),
            ("app/private.json", "\"hush\""),
        ];
        let dir = folder("import 'p'", &files);
        let found = problems(&dir);
        assert!(matches!(&found[..], [one] if one.starts_with("main.ts:2:8: ") && one.contains(expected)), "{found:?}");
        assert!(!format!("{:?}", read(&dir)).contains("hush"));
        assert_eq!(problems(&folder("import('p')", &files)), [""; 0]);
    }
}

#[test]
fn a_wrong_import_of_a_package_is_explained() {
    let files = [
        ("node_modules/p/package.json", r#"{ "exports": { ".": "./a.js", "./node": { "node": "./a.js" } } }"#),
        ("node_modules/p/a.js", "export const a = 1"),
        ("node_modules/faulty/package.json", "{"),
    ];
    for (text, expected) in [
        ("import '@s/absent/sub'", "run `npm install @s/absent`"),
        ("import 'p/node'", "does not export it for workers or browsers"),
        ("import 'faulty'", "is faulty"),
        ("import { b } from 'p'; b()", "does not export \"b\"; check the name"),
    ] {
        let found = problems(&folder(text, &files));
        assert!(matches!(&found[..], [one] if one.starts_with("main.ts:2:") && one.contains(expected)), "{found:?}");
    }
}

#[test]
fn a_packages_code_keeps_its_source_locations_and_loses_its_comments() {
    let text = "#!/bin/node\n/**\n * Long.\n */\nexport const /* é */ a = 1; // Short.\nexport const b = 2;";
    let bundle = bundle(&folder("import 'p'", &[("node_modules/p/index.js", text)]));
    let module = &bundle.modules["node_modules/unnamed@0/index.js"];
    assert_eq!(module.code, "\n\n\n\nexport const          a = 1; \nexport const b = 2;");
    assert_eq!(module.source_map, []);
}

#[test]
fn packages_count_towards_the_limit() {
    let dir = folder("import 'p'", &[("node_modules/p/index.js", &" ".repeat(MAX_BYTES))]);
    let project = dir.path().join("app");
    let problem = add_packages(&project, &read_own_files(&project).unwrap()).0.unwrap_err();
    assert!(problem.message.contains("more than 8 MiB"));
}

#[test]
fn stamps_show_each_change_that_matters() {
    let dir = folder("import 'p'", &[("node_modules/other/index.js", "")]);
    let consult = |project: &Path| add_packages(project, &read_own_files(project).unwrap()).1;
    for (path, text, matters) in [
        ("node_modules/other/index.js", "1", false),
        ("node_modules/p/package.json", "{}", true),
        ("node_modules/p/index.js", "", true),
        ("node_modules/p/index.js", "require('./a')", true),
        ("node_modules/p/a.js", "", true),
        ("node_modules/p/b.js", "", false),
        ("node_modules/p/package.json", r#"{ "main": "b.js" }"#, true),
        ("app/node_modules/p/index.js", "", true),
    ] {
        let consulted = consult(&dir.path().join("app"));
        let before = consulted.stamps();
        write(&dir, path, text);
        assert_eq!(consulted.stamps() != before, matters, "{path}: {text}");
    }
}

#[test]
fn a_garbled_package_compiles_or_has_problems() {
    let script = "'use strict'; const b = require('./b'); Object.keys(b).forEach((name) => { exports[name] = b[name] });\n\
        if (process.env.NODE_ENV !== 'production') require(`./missing`); else module.exports = { é: global.x, ...b };\n\
        Object.defineProperty(exports, 'c', { value: 1 }); try { __exportStar(require('./b'), exports) } catch {}";
    let module = "import b from './b'; export * from './b'; export default process.env.MODE ?? (await import('./b'));";
    let manifest = r#"{"type": "commonjs", "browser": {"fs": false}, "exports": {".": {"import": "./index.js"}}}"#;
    for (file, samples) in [("index.js", &[script, module][..]), ("package.json", &[manifest])] {
        let files = [("app/node_modules/a/index.js", script), ("app/node_modules/a/b.js", "exports.b = 1")];
        let dir = folder("import * as a from 'a'; export default a;", &files);
        stepwell_fuzz::fuzz_text(samples, |text| {
            write(&dir, &format!("app/node_modules/a/{file}"), text);
            let project = dir.path().join("app");
            add_packages(&project, &read_own_files(&project).unwrap()).0.is_ok_and(|sources| compile(&sources).is_ok())
        });
    }
}
