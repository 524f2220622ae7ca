use stepwell_model::bundle::{Bundle, SourceLocation, Sources};

use crate::{MAX_BUNDLED_BYTES, MAX_BYTES, MAX_FILES, compile};

type Files<'a> = &'a [(&'a str, &'a str)];

const SDK: &str = "import 'stepwell';";

fn sources(files: Files) -> Sources {
    files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect()
}

/// Returns a project with the entry `main.ts`, whose second line is `text`, and with the files in `others`.
fn project(text: &str, others: Files) -> Sources {
    let mut all = sources(others);
    all.insert("main.ts".into(), format!("{SDK}\n{text}"));
    all
}

fn main_bundle(text: &str, others: Files) -> Bundle {
    let bundles = compile(&project(text, others)).unwrap_or_else(|problems| panic!("{text}: {problems:?}"));
    bundles.into_iter().find(|bundle| bundle.entry == "main.ts").unwrap()
}

#[track_caller]
fn assert_problem(sources: &Sources, start: &str, part: &str) {
    let problems = compile(sources).err().unwrap_or_else(|| panic!("expected {start} {part}"));
    let shown = Vec::from_iter(problems.iter().map(ToString::to_string));
    assert!(matches!(&shown[..], [one] if one.starts_with(start) && one.contains(part)), "{start} {part}: {shown:?}");
}

#[test]
fn entries_and_their_modules() {
    let cases: &[(Files, &[&str])] = &[
        (&[], &[]),
        (&[("a.ts", "import { w } from 'stepwell'; w();"), ("b.mjs", SDK)], &["a.ts: a.ts", "b.mjs: b.mjs"]),
        (&[("a.ts", "import './b'"), ("b.ts", "export * from 'stepwell'")], &["a.ts: a.ts b.ts", "b.ts: b.ts"]),
        (&[("a.ts", "import 'stepwell'; import './b'"), ("b.ts", "")], &["a.ts: a.ts b.ts"]),
        (&[("a.js", "export const f = () => import(`stepwell`)")], &["a.js: a.js"]),
        (
            &[("a.ts", "import 'stepwell'; import './b'"), ("b.ts", "import './a'")],
            &["a.ts: a.ts b.ts", "b.ts: a.ts b.ts"],
        ),
        (&[("a.ts", "import type { T } from 'stepwell'"), ("b.ts", "import { T } from 'stepwell'; let t: T")], &[]),
        (
            &[("a.ts", "import 'stepwell'; import { T } from 'pkg'; export type * from './x'; let t: T")],
            &["a.ts: a.ts"],
        ),
        (&[("a.ts", "import 'stepwell'; import { T } from './b'; let t: T"), ("b.ts", "(")], &["a.ts: a.ts"]),
        (&[("a.d.ts", SDK), ("notes.md", SDK), ("a.json", "{ \"stepwell\"")], &[]),
        (&[("tool.js", "import 'node:fs'; import './twice.js'"), ("twice.js", "let a, a"), ("bad.js", "(")], &[]),
    ];
    for (files, expected) in cases {
        let bundles = compile(&sources(files)).unwrap_or_else(|problems| panic!("{files:?}: {problems:?}"));
        let show = |b: Bundle| format!("{}: {}", b.entry, Vec::from_iter(b.modules.into_keys()).join(" "));
        assert_eq!(Vec::from_iter(bundles.into_iter().map(show)), *expected, "{files:?}");
    }
}

#[test]
fn relative_imports_resolve() {
    let cases: &[(&str, &[&str], &str)] = &[
        ("./x.ts", &["d/x.ts"], "d/x.ts"),
        ("./x", &["d/x.js", "d/x.ts", "d/x/index.ts"], "d/x.ts"),
        ("./x", &["d/x.mjs"], "d/x.mjs"),
        ("./x.js", &["d/x.ts"], "d/x.ts"),
        ("./x.js", &["d/x.ts", "d/x.js"], "d/x.js"),
        ("./x.mjs", &["d/x.mts"], "d/x.mts"),
        ("./x.util", &["d/x.util.ts"], "d/x.util.ts"),
        ("./x", &["d/x/index.js"], "d/x/index.js"),
        ("./x/", &["d/x.ts", "d/x/index.ts"], "d/x/index.ts"),
        (".", &["d.ts", "d/index.ts"], "d/index.ts"),
        ("..", &["index.ts"], "index.ts"),
        ("../e/./f//../x", &["e/x.ts"], "e/x.ts"),
    ];
    for (specifier, paths, expected) in cases {
        for form in ["import '@'", "export * from '@'", "export * as n from '@'", "export default () => import('@')"] {
            let mut all: Sources = paths.iter().map(|path| (path.to_string(), String::new())).collect();
            all.insert("d/main.ts".into(), format!("{SDK}{}", form.replace('@', specifier)));
            let bundles = compile(&all).unwrap();
            assert_eq!(bundles[0].modules["d/main.ts"].imports, sources(&[(specifier, expected)]), "{form}");
            assert!(bundles[0].modules.contains_key(*expected));
        }
    }
}

#[test]
fn types_are_stripped_and_modern_syntax_is_preserved() {
    let cases = [
        ("const a: number = <any>1 satisfies number as 1", "const a = 1;"),
        ("export enum E { A, B = A + 5 }", "E[E[\"B\"] = 5] = \"B\""),
        ("const enum E { A = 'a' }", "E[\"A\"] = \"a\""),
        ("namespace N { export const a = 1 }", "_N.a = 1"),
        ("class C { constructor(private a: string) {} }", "this.a = a"),
        ("class C { #a = 1; static { b ??= c?.d } }", "#a = 1;"),
        ("b ??= c?.d", "b ??= c?.d"),
        ("await using a = b()", "await using a = b()"),
        ("for await (const { a, ...b } of c) /(?<=a)./sv", "for await (const { a, ...b } of c) /(?<=a)./sv"),
        ("import a from './a.json' with { type: 'json' }; a()", "import a from \"./a.json\";"),
        ("export { default } from './a.json' with { type: 'json' }", "from \"./a.json\";"),
        ("import('./a.json', { with: { type: 'json' } })", "import(\"./a.json\");"),
    ];
    for (text, expected) in cases {
        let code = &main_bundle(text, &[("a.json", "1")]).modules["main.ts"].code;
        assert!(code.contains(expected), "{text} gave {code}");
    }
}

#[test]
fn json_is_parsed_and_not_evaluated() {
    let bundle = main_bundle("import a from './a.json'; a()", &[("a.json", "\u{feff}{\"__proto__\": 1e999}\r\n")]);
    assert_eq!(bundle.modules["a.json"].code.trim(), r#"export default JSON.parse("{\"__proto__\": 1e999}\n");"#);
}

#[test]
fn problems_of_an_entry() {
    let others = [
        ("lib.ts", "export interface T {}; export * from './more'"),
        ("more.ts", "export default 1; export * from './lib'"),
        ("a.json", "{ \"a\": 1 }"),
    ];
    let cases = [
        ("const = 1", "2:7", "Unexpected token"),
        ("'é😀'; const = 1", "2:14", "Unexpected token"),
        ("let a;\nlet a;", "3:5", "already been declared"),
        ("export { a }", "2:10", "not defined"),
        ("/(/", "2:2", "regular expression"),
        ("@d class C {}", "2:1", "decorators"),
        ("class C { @d m() {} }", "2:11", "decorators"),
        ("class C { constructor(@d private a) {} }", "2:23", "decorators"),
        ("class C { accessor a = 1 }", "2:11", "accessor"),
        ("import a = require('./lib'); a()", "2:1", "Import assignment"),
        ("export = 1", "2:1", "Export assignment"),
        ("namespace N { export let a = 1 }", "2:26", "const"),
        ("import defer * as a from './lib'; a.b", "2:1", "plain import"),
        ("import './a.json' with { type: 'text' }", "2:26", "attribute"),
        ("import(name)", "2:8", "string literal"),
        ("import './gone'", "2:8", "cannot find \"./gone\""),
        ("import('./gone')", "2:8", "cannot find"),
        ("import '../main.ts'", "2:8", "outside the project"),
        ("import '/main.ts'", "2:8", "only the project's files"),
        ("import '@a/b/c'", "2:8", "run `npm install @a/b`"),
        ("import 'stepwell/more'", "2:8", "can import only"),
        ("import 'fs/promises'", "2:8", "no Node built-ins"),
        ("import 'node:fs'", "2:8", "no Node built-ins"),
        ("import { a } from './lib'; a()", "2:10", "lib.ts does not export \"a\""),
        ("import a from './lib'; a()", "2:8", "lib.ts does not export \"default\""),
        ("export { T } from './lib'", "2:10", "if it is a type"),
        ("import { a } from './a.json'; a()", "2:10", "only a default export"),
    ];
    for (text, location, part) in cases {
        assert_problem(&project(text, &others), &format!("main.ts:{location}: "), part);
    }
}

#[test]
fn problems_of_other_files_are_reported_once() {
    let cases: &[(Files, &str, &str)] = &[
        (
            &[("a.ts", "import 'stepwell'; import './c'"), ("b.ts", "import './a'"), ("c.js", "import 'node:fs'")],
            "c.js:1:8",
            "Node",
        ),
        (&[("a.ts", "import 'stepwell'; import './b.json'"), ("b.json", "{\n  a\n}")], "b.json:2:3", "not valid JSON"),
        (&[("a.ts", ") import 'stepwell'")], "a.ts:1:1", "Unexpected"),
        (&[("a.ts", "import { b } from './b'; b()"), ("b.ts", ")")], "b.ts:1:1", "Unexpected"),
        (&[("a.ts", "import './b';\n)"), ("b.ts", SDK)], "a.ts:2:1", "Unexpected"),
        (&[("a.ts", "import './b';\nlet a, a"), ("b.ts", SDK)], "a.ts:2:8", "declared"),
        (&[("a.ts", "import('stepwell');\nlet a, a")], "a.ts:2:8", "declared"),
        (&[("a.js", "import 'stepwell';\nlet a: 1")], "a.js:2:", ""),
    ];
    for (files, start, part) in cases {
        assert_problem(&sources(files), start, part);
    }
}

#[test]
fn every_form_of_export_is_found() {
    let cases = [
        "export const { b: [a] } = c",
        "export function a(): void; export function a() {}",
        "export abstract class a {}",
        "export enum a {}",
        "export const enum a { A }",
        "export namespace a { export const b = 1 }",
        "export import a = b.c",
        "const b = 1; export { b as 'a' }",
        "export { a } from './more'",
        "export * as a from './more'",
        "export * from './more'",
        "export * from 'stepwell'",
        "import * as a from './more'; export { a }",
        "export { a }; { var a }",
        "export let a; export default function f(): void; export default function f() {}",
        "export let a; export default interface I {}",
        "export let a; export default class {}",
        "export let a; type T = 1; export { T }; export declare const d: T; export declare function g(): T",
        "export let a; namespace N { export const b = 1 } declare module 'm' { const c: 1; export { c } }",
    ];
    for lib in cases {
        let all = project("import { a } from './lib'; a()", &[("lib.ts", lib), ("more.ts", "export let a")]);
        assert_eq!(compile(&all).err(), None, "{lib}");
    }
}

#[test]
fn odd_paths_are_refused() {
    let long = "a".repeat(1025);
    let cases = [
        ("/a.ts", "relative"),
        ("../a.ts", "parts"),
        ("a/../b.ts", "parts"),
        ("./a.ts", "parts"),
        ("a//b.ts", "parts"),
        ("", "parts"),
        ("a\\b.ts", "backslashes"),
        ("a\n.ts", "control"),
        (&long, "at most"),
    ];
    for (path, part) in cases {
        assert_problem(&sources(&[(path, "")]), "", part);
    }
}

#[test]
fn limits_hold() {
    let mut many: Sources = (0..MAX_FILES).map(|n| (format!("{n}.txt"), String::new())).collect();
    many.insert("0.txt".into(), " ".repeat(MAX_BYTES));
    assert_eq!(compile(&many), Ok(Vec::new()));
    many.insert("1.txt".into(), " ".into());
    assert_problem(&many, ".: ", "more than 8 MiB");
    many.insert("more.txt".into(), String::new());
    assert_problem(&many, ".: ", "more than 5000 source files");

    let shared = format!("{SDK}//{}", "x".repeat(1 << 20));
    let mut wide = sources(&[("shared.ts", &shared)]);
    wide.extend((0..MAX_BUNDLED_BYTES >> 20).map(|n| (format!("{n}.ts"), "import './shared'".into())));
    assert_problem(&wide, ".: ", "exceed 128 MiB");

    assert_eq!(compile(&project(&"import 'a';".repeat(200), &[])).unwrap_err().len(), 100);
}

#[test]
fn the_hash_follows_the_bundled_sources_only() {
    let bundle = |path, text, unrelated| main_bundle("import './lib'", &[(path, text), ("other.ts", unrelated)]);
    let clean = bundle("lib.ts", "f(`a\nb`);\ng()\n", "");
    assert_eq!(clean, bundle("lib.ts", "\u{feff}f(`a\r\nb`);\r\ng()\r\n", "changed"));
    assert_ne!(clean.source_hash, bundle("lib.ts", "f(`a\nb`);\ng()\n// note", "").source_hash);
    assert_ne!(clean.source_hash, bundle("lib.mts", "f(`a\nb`);\ng()\n", "").source_hash);
    // This hash must never change, because deployed versions depend on it.
    assert_eq!(main_bundle("", &[]).source_hash, "dd8e8a0cdbf730be8ae6642b14ee947aba389fe6cb759f7729ccdedd61f42c2c");
}

#[test]
fn generated_locations_map_to_the_source() {
    let text = "interface T {\n  a: 1\n}\nfunction f(a: T): T {\n      first(a as T, 'ééé😀', second(), 1, 2, 3);\n}";
    let module = &main_bundle(text, &[]).modules["main.ts"];
    for (word, line, column) in [("first", 6, 7), ("second", 6, 30)] {
        let mut lines = module.code.lines().zip(1..);
        let generated =
            lines.find_map(|(text, line)| Some(SourceLocation { line, column: text.find(word)? as u32 + 1 }));
        assert_eq!(module.source_location(generated.unwrap()), Some(SourceLocation { line, column }), "{word}");
    }
}

#[test]
fn garbled_code_compiles_or_has_problems() {
    let source = "import { workflow } from 'stepwell'; import data from './data.json'; export * as all from './b';\n\
        enum E { A = 1 } export default workflow({ name: 'é' }, async <T,>({ input }: { input: T }) => `${data.a}` + await import('./b'));";
    stepwell_fuzz::fuzz_text(&[source], |text| {
        let files = [("a.ts", text), ("b.ts", "export const b = 1;"), ("data.json", r#"{"a": 1}"#)];
        let compiled = crate::compile(&files.map(|(path, text)| (path.to_owned(), text.to_owned())).into());
        if let Err(problems) = &compiled {
            assert!(!problems.is_empty());
        }
        compiled.is_ok()
    });
}
