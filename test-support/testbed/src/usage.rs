//! Reads the memory and the CPU time that a process uses. This works only on Linux.

use std::time::Duration;

fn read(process: u32, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{process}/{file}")).expect("the process is running")
}

fn bytes(process: u32, file: &str, field: &str) -> u64 {
    let text = read(process, file);
    let kilobytes = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok());
    kilobytes.map(|kilobytes: u64| kilobytes * 1024).expect("the process is running")
}

pub(crate) fn resident_bytes(process: u32) -> u64 {
    bytes(process, "status", "VmRSS:")
}

/// Returns the proportional set size, which counts only the process's share of shared pages. Reading it is slow for a
/// large process.
pub(crate) fn proportional_bytes(process: u32) -> u64 {
    bytes(process, "smaps_rollup", "Pss:")
}

/// Returns the sum of the process's user and system CPU time.
pub(crate) fn cpu(process: u32) -> Duration {
    let line = read(process, "stat");
    let fields = line.rsplit(')').next().unwrap_or_default().split_whitespace();
    Duration::from_millis(fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>() * 10)
}
