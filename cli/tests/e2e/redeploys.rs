//! `stepwell dev` deploys only what has changed in its folder.

use serde_json::{Value, json};
use stepwell_testbed::{Dev, Signal, until};

use crate::dev;

const CHILD: &str = "import { workflow } from 'stepwell'; import n from './n.ts';
    export default workflow({ name: 'child' }, async () => n);";

fn parent(output: u32) -> String {
    format!(
        "import {{ workflow }} from 'stepwell'; import './child.ts';
        export default workflow({{ name: 'parent' }}, async () => {output});"
    )
}

async fn wait_for_output(dev: &Dev, workflow: &str, output: u32) {
    let gives = async || {
        let exists = dev.api.read(&format!("/v1/workflows/{workflow}")).await.0 == 200;
        (exists && dev.api.run(workflow, Value::Null).await["output"] == output).then_some(())
    };
    until(&format!("{workflow} gives {output}"), gives).await;
}

async fn outputs(dev: &Dev) -> [Value; 2] {
    [dev.api.run("child", Value::Null).await, dev.api.run("w", Value::Null).await].map(|run| run["output"].clone())
}

async fn stop(dev: &mut Dev) {
    dev.process.signal(Signal::TERM);
    dev.process.exit().await;
}

#[tokio::test]
async fn what_was_published_or_rolled_back_stays_until_its_own_files_change() {
    let mut dev = dev(&[]).await;
    dev.write("w.flow.YAML", "steps: []\noutput: 1");
    dev.write("n.ts", "export default 1");
    dev.write("child.ts", CHILD);
    wait_for_output(&dev, "child", 1).await;
    let first = dev.api.get("/v1/workflows/child").await["version"].clone();
    dev.write("n.ts", "export default 2");
    wait_for_output(&dev, "child", 2).await;
    assert_eq!(dev.api.post_json("/v1/workflows/child/publish", json!({ "version": first })).await.0, 200);
    dev.api.deploy(&[("w.flow.YAML", "steps: []\noutput: 7")]).await;

    dev.write("parent.ts", &parent(1));
    wait_for_output(&dev, "parent", 1).await;
    assert_eq!(outputs(&dev).await, [1, 7]);

    stop(&mut dev).await;
    dev.write("parent.ts", &parent(2));
    dev.restart().await;
    wait_for_output(&dev, "parent", 2).await;
    assert_eq!(outputs(&dev).await, [1, 7]);

    // The first release did not write `deployed.json`, so `dev` must work without it.
    stop(&mut dev).await;
    std::fs::remove_file(dev.folder.path().join(".stepwell/deployed.json")).unwrap();
    dev.restart().await;
    assert_eq!(outputs(&dev).await, [1, 7]);

    dev.write("w.flow.YAML", "steps: []\noutput: 3");
    dev.process.logged("To go back: stepwell publish w --version").await;
    assert_eq!(outputs(&dev).await, [1, 3]);
    dev.write("w.flow.YAML", "steps: []\noutput: 1");
    wait_for_output(&dev, "w", 1).await;

    dev.write("other.flow.toml", "steps = []");
    dev.process.logged("other.flow.toml: it looks like a flow").await;
}
