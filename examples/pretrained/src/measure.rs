//! Times and memory.

use std::fs;

/// The process's peak resident memory, as a line to print.
pub fn peak_memory() -> String {
    match peak_resident_kibibytes() {
        Some(peak) => format!("peak resident memory: {} MiB", peak / 1024),
        None => "peak resident memory: known only on Linux".into(),
    }
}

pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn peak_resident_kibibytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}
