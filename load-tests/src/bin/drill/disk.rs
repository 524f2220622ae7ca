//! Fills the disk under `stepwell dev`, and then frees space again.

use std::path::Path;
use std::time::{Duration, Instant};

use stepwell_load_tests::dev;
use stepwell_testbed::machine::{HUB, system};

use crate::traffic::Traffic;

/// This path is in the program's own mount namespace.
const DISK: &str = "/run/disk";
const FULL_FOR: Duration = Duration::from_secs(25);

pub async fn run() -> anyhow::Result<()> {
    std::fs::create_dir(DISK)?;
    system(&format!("mount -t tmpfs -o size=8G none {DISK}"));
    let dev = dev(Path::new(DISK), None, &[format!("--egress-allow={HUB}")]).await?;
    let traffic = Traffic::start(vec![dev.api.clone()], dev.api.clone(), dev.publisher().await, 300).await?;
    // Each round leaves a different amount of free space, so that the disk fills at another point of another file.
    for spare_bytes in [0, 300_000, 2_000_000] {
        traffic.wait_for_progress().await;
        let used = rustix::fs::statvfs(DISK).map(|disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize)?;
        system(&format!("mount -o remount,size={} {DISK}", used + spare_bytes + 200_000));
        let started_at = Instant::now();
        tokio::time::sleep(FULL_FOR).await;
        system(&format!("mount -o remount,size=8G {DISK}"));
        let pause = traffic.pause_after(Instant::now()).await;
        let stalled = traffic.longest_pause_since(started_at);
        println!("Nothing was accepted for {stalled:.1?}, until {pause:.1?} after there was room again.");
        anyhow::ensure!(stalled > FULL_FOR / 5, "the disk was never full");
    }
    traffic.wait_for_progress().await;
    traffic.verify(None).await.map(drop)
}
