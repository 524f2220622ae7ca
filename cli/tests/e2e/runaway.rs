//! Code that misbehaves, beside code that does not.

use serde_json::{Value, json};

use crate::dev;

#[tokio::test]
async fn runaway_code_fails_alone() {
    let limits = "--task-timeout 500ms --cpu-per-dispatch 2s --script-memory-limit-mb 32 --history-events 1000";
    let dev = dev(&limits.split(' ').collect::<Vec<_>>()).await;
    let cases = [
        ("for (;;);", "TASK_TIMEOUT"),
        ("for (;;) console.log('flood')", "TASK_TIMEOUT"),
        ("await step.run('spin', () => { for (;;); })", "CPU_LIMIT"),
        ("const all = []; for (;;) all.push('x'.repeat(1e6))", "MEMORY_LIMIT"),
        ("for (;;) await step.run('again', () => 1)", "HISTORY_LIMIT"),
        ("const down = () => down() + 1; down()", "WORKFLOW_FAILED"),
        ("for (;;) 'x'.repeat(1e7).indexOf('y')", "CPU_LIMIT TASK_TIMEOUT"),
        ("for (;;) new Promise(() => { for (;;); })", "TASK_TIMEOUT"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b')", "TASK_TIMEOUT"),
        // QuickJS itself crashes on the next two cases, and never returns from the third.
        ("let all; for (;;) all = { all, bound: Math.abs.bind(null, 1) }", "MEMORY_LIMIT TASK_TIMEOUT WORKFLOW_FAILED"),
        (
            "let it = [1].values(); for (let n = 0; n < 1e5; n++) it = it.drop(0); it.next()",
            "WORKFLOW_FAILED TASK_TIMEOUT",
        ),
        ("Array.prototype.reverse.call({ length: 2 ** 53 - 1 })", "CPU_LIMIT"),
    ];
    let mut ids = Vec::new();
    for (code, _) in cases {
        ids.push(dev.api.start("evaluate", json!(code)).await);
    }
    let healthy = dev.api.run("hello", Value::Null).await;
    assert_eq!((&healthy["status"], &healthy["restarts"]), (&json!("completed"), &json!(0)));
    for (id, (code, expected)) in ids.iter().zip(cases) {
        let run = dev.api.ended(id).await;
        assert!(expected.contains(run["error"]["code"].as_str().unwrap()) && run["restarts"] == 0, "{code}: {run}");
    }
    #[cfg(target_os = "linux")]
    stepwell_testbed::until("no thread is left spinning", async || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", dev.process.id())).unwrap().flatten();
        let mut states = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        (!states.any(|state| state.contains("(javascript) R"))).then_some(())
    })
    .await;
}

#[tokio::test]
async fn busy_code_blocks_no_other_run() {
    let dev = dev(&["--cpu-per-dispatch", "1h"]).await;
    let mut busy = Vec::new();
    for _ in 0..=std::thread::available_parallelism().unwrap().get() {
        busy.push(dev.api.start("evaluate", json!("await step.run('spin', () => { for (;;); })")).await);
    }
    for id in &busy {
        stepwell_testbed::until("the step is seen running", async || dev.api.list(id, "steps").await.pop()).await;
    }
    assert_eq!(dev.api.run("hello", Value::Null).await["status"], "completed");
    assert_eq!(dev.api.runs("status=running").await.len(), busy.len());
}

#[tokio::test]
async fn a_run_yields_between_steps_before_its_cpu_limit() {
    let dev = dev(&["--cpu-per-dispatch", "1s"]).await;
    let code = "for (let count = 0; count < 30; count++) {
        await step.run('compute', () => { for (const end = Date.now() + 80; Date.now() < end;); });
    }";
    let id = dev.api.start("evaluate", json!(code)).await;
    let run = dev.api.ended(&id).await;
    assert_eq!((&run["status"], &run["restarts"]), (&json!("completed"), &json!(0)));
    assert!(dev.api.list(&id, "timeline").await.iter().any(|event| event["type"] == "handedBack"));
}
