//! Tests that a run cannot affect the next run or the process.

use std::time::Duration;

use serde_json::json;

use super::*;

#[test]
fn nothing_carries_over_from_run_to_run() {
    let body = "
        const seen = [count++, cache.size, globalThis.left, ({}).left, Response.left, globalThis['Bl' + 'ob'].left, [1].map(String)];
        cache.set(1, 1);
        globalThis.left = Object.prototype.left = Response.left = globalThis['Bl' + 'ob'].left = 1;
        const copy = JSON.stringify(seen);
        Array.prototype.map = () => 'broken';
        delete globalThis.fetch;
        Promise.resolve().then(() => count++);
        return copy;";
    let mut bench = Bench::of_files(&[("main.ts", &module("let count = 0; const cache = new Map();", body))]);
    for _ in 0..3 {
        assert_eq!(bench.finish(), Ok(json!("[0,0,null,null,null,null,[\"1\"]]")));
        assert!(bench.sandbox.as_ref().is_some_and(|sandbox| sandbox.preloaded), "the sandbox is reused");
        bench.accept();
    }
}

#[test]
fn code_has_no_way_out() {
    let body = "
        const imports = ['stepwell:host.js', './host.js', '../host.js', 'os', 'qjs:std'].map((name) => new Function('n', 'return import(n)')(name));
        const names = ['stepwellHost', 'process', 'require', 'std', 'os'].filter((name) => name in globalThis);
        return [names, (await Promise.allSettled(imports)).filter((result) => result.status === 'fulfilled').length];";
    assert_eq!(output(body), json!([[], 0]));
}

#[test]
fn runaway_code_is_stopped_and_cannot_catch_that() {
    let in_step = |code: &str| format!("await step.run('s', async () => {{ {code} }}).catch(() => {{}})");
    let hog = "const all = []; for (;;) try { all.push(new Array(1e5).fill(0)) } catch {}";
    for (body, code, limit) in [
        ("for (;;);".to_owned(), Code::TaskTimeout, "taskTimeout=100ms"),
        ("for (;;) try { for (;;); } catch {} finally { continue }".to_owned(), Code::TaskTimeout, "taskTimeout"),
        ("for (;;) await 0".to_owned(), Code::TaskTimeout, "taskTimeout"),
        (
            // The callback returns no promise, because a growing chain of promises would reach the memory limit first.
            "const again = () => void Promise.resolve().then(again).catch(again); await new Promise(again)".to_owned(),
            Code::TaskTimeout,
            "taskTimeout",
        ),
        ("for (;;) try { new Promise(() => { for (;;); }) } catch {}".to_owned(), Code::TaskTimeout, "taskTimeout"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b')".to_owned(), Code::TaskTimeout, "taskTimeout"),
        (in_step("for (;;);"), Code::CpuLimit, "cpuPerDispatch=400ms"),
        (hog.to_owned(), Code::MemoryLimit, "scriptMemoryLimitMb=8"),
        (in_step(hog), Code::MemoryLimit, "scriptMemoryLimitMb=8"),
        (in_step("new ArrayBuffer(1e9)"), Code::MemoryLimit, "scriptMemoryLimitMb=8"),
    ] {
        let task_timeout = Duration::from_millis(100);
        let dispatch_cpu = Duration::from_millis(400);
        let limits = Limits { task_timeout, dispatch_cpu, sandbox_bytes: 8 * MIB, ..Limits::default() };
        let mut bench = Bench { limits, ..Bench::new(&body) };
        let failure = bench.finish().unwrap_err();
        assert!(failure.code == code && failure.message.starts_with(&format!("limit {limit}")), "{body}: {failure:?}");
        assert!(bench.sandbox.is_none(), "{body}");
    }
}

#[test]
fn endless_recursion_is_an_error_and_ordinary_recursion_is_not() {
    assert_eq!(output("const depth = (n) => (n ? depth(n - 1) + 1 : 0); return depth(2000)"), json!(2000));
    assert_eq!(failure("const down = () => down() + 1; down()").name, "RangeError");
    assert_eq!(failure("JSON.parse('['.repeat(1e6))").name, "RangeError");
}

#[test]
fn a_sandbox_that_runs_out_of_memory_while_compiling_leaves_no_damaged_code_for_others() {
    let top = format!("const long = '{}';", "x".repeat(MIB));
    let mut outcomes = Vec::from_iter((2..16).map(|halves| {
        let mut bench = Bench::of_files(&[("main.ts", &module(&top, "return long.length"))]);
        let limits = Arc::new(Limits { sandbox_bytes: halves * MIB / 2, ..Limits::default() });
        let fitted = on_big_stack(|| Sandbox::new(&bench.program, &limits, Arc::default()).is_ok());
        assert_eq!(bench.finish(), Ok(json!(MIB)), "after {halves} halves of a megabyte");
        fitted
    }));
    outcomes.dedup();
    assert_eq!(outcomes, [false, true]);
}
