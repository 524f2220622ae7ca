//! Faults, one after another, under steady traffic.

use std::path::Path;
use std::time::{Duration, Instant};

use stepwell_cql_node::Node;
use stepwell_load_tests::{TWO_OF_EACH, topology};
use stepwell_testbed::{Cluster, Signal};
use tokio::time::sleep;

use crate::traffic::Traffic;

/// Past every lease and every executor's allowed silence.
const DOWN_FOR: Duration = Duration::from_secs(9);
const FAILOVER_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillExecutor,
    KillIngress,
    KillActiveRecorder,
    KillLeadingScheduler,
    FreezeLeadingScheduler,
    KillJournalsNatsServer,
    KillWorkQueuesNatsServer,
    KillStore,
    NatsDown,
}

pub const EACH_KIND: [Fault; 8] = [
    Fault::KillExecutor,
    Fault::KillIngress,
    Fault::KillActiveRecorder,
    Fault::KillLeadingScheduler,
    Fault::FreezeLeadingScheduler,
    Fault::KillJournalsNatsServer,
    Fault::KillWorkQueuesNatsServer,
    Fault::KillStore,
];

pub async fn run(data: &Path, mut node: Node, faults: &[Fault]) -> anyhow::Result<()> {
    let mut cluster = topology(data, &node, &TWO_OF_EACH).await?;
    let traffic = Traffic::start(cluster.apis("default"), cluster.publisher("default").await).await;
    println!("{:<26} accepting again after", "fault");
    let mut slow = Vec::new();
    for &fault in faults {
        traffic.flows().await;
        let began = inflict(fault, &mut cluster, &mut node).await?;
        cluster.ready().await;
        let pause = traffic.pause_after(began).await;
        println!("{:<26} {:>6.1} s", format!("{fault:?}"), pause.as_secs_f64());
        let of_scheduler = matches!(fault, Fault::KillLeadingScheduler | Fault::FreezeLeadingScheduler);
        slow.extend((of_scheduler && pause > FAILOVER_MAX).then_some(fault));
    }
    traffic.flows().await;
    let restarts = traffic.judge().await?;
    anyhow::ensure!(slow.is_empty(), "new runs were not accepted within {FAILOVER_MAX:?} of {slow:?}");
    anyhow::ensure!(
        restarts == 0 || faults.contains(&Fault::KillExecutor),
        "runs were restarted though no executor died"
    );
    Ok(())
}

/// Undoes it too, and gives when it struck.
async fn inflict(fault: Fault, cluster: &mut Cluster, node: &mut Node) -> anyhow::Result<Instant> {
    let victims = match fault {
        Fault::KillExecutor => vec![cluster.all("executor")[0]],
        Fault::KillIngress => vec![cluster.all("ingress")[0]],
        Fault::KillActiveRecorder => vec![cluster.active_recorder().await],
        Fault::KillLeadingScheduler | Fault::FreezeLeadingScheduler => vec![cluster.leader(0).await],
        Fault::KillJournalsNatsServer => vec![cluster.stream_leader("JOURNAL_0").await],
        Fault::KillWorkQueuesNatsServer => vec![cluster.stream_leader("WORK").await],
        Fault::NatsDown => cluster.all("nats"),
        Fault::KillStore => {
            node.kill();
            Vec::new()
        }
    };
    let freeze = fault == Fault::FreezeLeadingScheduler;
    for &victim in &victims {
        let process = &mut cluster.members[victim].process;
        if freeze { process.signal(Signal::STOP) } else { process.kill() }
    }
    let began = Instant::now();
    sleep(if fault == Fault::NatsDown { Duration::from_secs(120) } else { DOWN_FOR }).await;
    for victim in victims {
        let member = &mut cluster.members[victim];
        if freeze { member.process.signal(Signal::CONT) } else { member.restart() }
    }
    if fault == Fault::KillStore {
        node.restart()?;
    }
    Ok(began)
}
