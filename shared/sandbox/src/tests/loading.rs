//! Finding a project's workflows.

use super::*;

fn describe(files: &[(&str, &str)]) -> Result<Vec<String>, Vec<String>> {
    let limits = Arc::new(Limits { task_timeout: std::time::Duration::from_millis(200), ..Limits::default() });
    let with_import: Vec<_> =
        files.iter().map(|(path, text)| (*path, format!("import {{ workflow }} from 'stepwell';\n{text}"))).collect();
    let files: Vec<_> = with_import.iter().map(|(path, text)| (*path, text.as_str())).collect();
    let builds = on_big_stack(|| crate::describe(stepwell_compiler::compile(&sources(&files))?, &limits, |_| None));
    let builds = builds.map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    let named = builds
        .iter()
        .flat_map(|build| build.workflows.iter().map(|found| format!("{} {}", build.bundle.entry, found.name)));
    Ok(named.collect())
}

#[test]
fn a_workflow_belongs_to_the_file_that_defines_it() {
    let files = [
        ("all.ts", "export * from './one'; export const more = ['b', 'c'].map((name) => workflow({ name }, () => 1));"),
        ("one.ts", "await 0; export const a = workflow({ name: 'a' }, () => 1); export const other = 5;"),
    ];
    assert_eq!(describe(&files).unwrap(), ["one.ts a", "all.ts b", "all.ts c"]);
}

#[test]
fn a_faulty_definition_is_refused_with_its_place() {
    for (text, expected) in [
        ("\nexport default workflow({ name: 'a b' }, () => 1)", "a.ts:3:16: TypeError: \"a b\" is not a workflow name"),
        (
            "export default workflow({ name: 'a', trigers: [] }, () => 1)",
            "a.ts:2:16: TypeError: trigers: unknown field `trigers`, expected one of `name`, `triggers`",
        ),
        ("export default workflow({ name: 'a', triggers: [{ event: 'a.*' }] }, () => 1)", "is not an event name"),
        ("export default workflow({ name: 'a' })", "needs a function"),
        ("workflow;\n\nmissing()", "a.ts:4:1: ReferenceError"),
        ("workflow; for (;;);", "a.ts: limit taskTimeout"),
        ("workflow; await new Promise(() => {})", "nothing can settle"),
        ("workflow; await fetch('http://a.test')", "only inside a step"),
        ("import { Nothing } from 'stepwell'; Nothing", "Nothing"),
        (
            "export const a = workflow({ name: 'a' }, () => 1);\nexport const b = workflow({ name: 'a' }, () => 2)",
            "a.ts:3:18: there is another",
        ),
    ] {
        let problems = describe(&[("a.ts", text)]).unwrap_err();
        assert!(problems.len() == 1 && problems[0].contains(expected), "{text}: {problems:?}");
    }
}
