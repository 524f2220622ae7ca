//! Measures the disk and memory use of `stepwell dev`, under steady load with a short retention.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use stepwell_load_tests::sample::Load;
use stepwell_load_tests::{dev, over_http};
use stepwell_testbed::Dev;

const DURATION: Duration = Duration::from_secs(90);
const SAMPLES: u32 = 18;
const RUN_SECONDS: f64 = 10.0;
const PAYLOAD_SECONDS: f64 = 5.0;
/// The limit on how far the peak of the last third of the drill may exceed the peak of the middle third. If nothing
/// were deleted, the growth would be 0.5.
const GROWTH_MAX: f64 = 0.2;
const COLUMNS: [&str; 3] = ["data folder", "of that, NATS", "memory"];

pub async fn run(data: &Path) -> anyhow::Result<()> {
    let days = |seconds: f64| seconds / 86_400.0;
    let arguments = [
        format!("--run-retention-days={}", days(RUN_SECONDS)),
        format!("--payload-retention-days={}", days(PAYLOAD_SECONDS)),
        "--journal-keep=5s".into(),
    ];
    let dev = dev(data, None, &arguments).await?;
    let load = |bytes, callers| Load { pad: "x".repeat(bytes), callers, ..Load::standard(DURATION) };
    let (small, large) = (load(200, 512), load(100_000, 2));
    let (small, large, samples) =
        tokio::try_join!(over_http::drive(&dev.api, &small), over_http::drive(&dev.api, &large), watch(&dev))?;
    let [small, large] = [small, large].map(|timings| timings.rate());
    println!("{small:.0} small runs a second, and {large:.0} with an input of 100 kB.");

    let third = samples.len() / 3;
    for column in [0, 2] {
        let peak = |samples: &[[u64; 3]]| samples.iter().map(|sample| sample[column]).max().unwrap_or(0) as f64;
        let growth = peak(&samples[2 * third..]) / peak(&samples[third..2 * third]) - 1.0;
        println!("The {} changed by {:+.0}% in the last third.", COLUMNS[column], growth * 100.0);
        ensure!(growth <= GROWTH_MAX, "the {} does not level off", COLUMNS[column]);
    }
    Ok(())
}

async fn watch(dev: &Dev) -> anyhow::Result<Vec<[u64; 3]>> {
    let folder = dev.folder.path().join(".stepwell");
    let mut samples = Vec::new();
    println!("seconds {} (MB)", COLUMNS.map(|name| format!("{name:>14}")).concat());
    for number in 1..=SAMPLES {
        tokio::time::sleep(DURATION / SAMPLES).await;
        let sample = [bytes_in(&folder), bytes_in(&folder.join("nats")), dev.resident_bytes()];
        let row = sample.map(|bytes| format!("{:>14}", bytes / 1_000_000)).concat();
        println!("{:>7} {row}", (DURATION / SAMPLES * number).as_secs());
        samples.push(sample);
    }
    Ok(samples)
}

/// Returns the total size of the files below `folder`. Errors are ignored, because files come and go during the walk.
fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        entry.metadata().map_or(0, |found| if found.is_dir() { bytes_in(&entry.path()) } else { found.len() })
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
