//! How time and memory grow with a chain's length: `cargo bench --bench scale [-- NAME...]`.
//!
//! Each run traces, differentiates, compiles, runs and drops one chain, on a 2 MB stack in a fresh
//! process, and has its answer checked.

#[path = "../tests/support/chains.rs"]
mod chains;
#[path = "support/process.rs"]
mod process;
#[path = "../tests/support/mod.rs"]
mod support;

use chains::{CHAINS, Link, WAYS, Way};

const LENGTHS: [usize; 2] = [10_000, 100_000];
const RUNS: usize = 2;

fn main() {
    if let Some(&[chain, way, ops]) = process::case().as_deref() {
        let thread = std::thread::Builder::new().stack_size(2 << 20);
        return thread
            .spawn(move || measure(CHAINS[chain].1, WAYS[way].1, ops))
            .unwrap()
            .join()
            .unwrap();
    }
    println!(
        "| chain | way | 10,000 ops, s | 100,000, s | ratio | 10,000 ops, MB | 100,000, MB | ratio |"
    );
    println!("|{}", " --- |".repeat(8));
    for (chain, (name, _)) in CHAINS.iter().enumerate() {
        for (way, (how, _)) in WAYS.iter().enumerate() {
            if process::is_chosen(&format!("{name} {how}")) {
                let [[t, m], [long_t, long_m]] = LENGTHS.map(|ops| best(&[chain, way, ops]));
                let times = format!("{t:.3} | {long_t:.2} | {:.1}", long_t / t);
                println!("| {name} | {how} | {times} | {m:.0} | {long_m:.0} | {:.1} |", long_m / m);
            }
        }
    }
}

/// The least time and the least memory of several runs.
fn best(case: &[usize]) -> [f64; 2] {
    let runs = (0..RUNS).map(|_| process::in_child(case));
    runs.fold([f64::INFINITY; 2], |[time, memory], run| [time.min(run[0]), memory.min(run[1])])
}

/// Prints the seconds, and the peak of memory above what a chain of one link has left.
fn measure(link: Link, way: Way, ops: usize) {
    way(link, 4).unwrap();
    let (start, idle) = (process::cpu_seconds(), process::megabytes("VmRSS"));
    let results = way(link, ops).unwrap();
    println!("{}\n{}", process::cpu_seconds() - start, process::megabytes("VmHWM") - idle);
    chains::assert_settled(link, &results);
}
