//! Each operator family beside its baseline: `cargo bench --bench families [-- NAME...]`.
//!
//! The baselines in PyTorch run in `$PYTHON`, or else `python3`.

mod aqlm;
mod race;
mod sparse;

use race::Outcome;

type Benchmark = fn() -> Outcome;

/// A name to choose each by, and the least ratio that it should reach.
#[rustfmt::skip]
const BENCHMARKS: &[(&str, f64, Benchmark)] = &[
    ("aqlm", 3.0, aqlm::two_books),
    ("aqlm", 1.0, aqlm::unpacked),
    ("aqlm", 1.0, aqlm::one_large_book),
    ("group", 1.0, sparse::group_select),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|arg| arg == name);
    println!("| name | case | ours, ms | baseline | its ms | ratio | target |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for &(name, target, run) in BENCHMARKS.iter().filter(|(name, ..)| is_chosen(name)) {
        match run() {
            Ok(race::Row { case, baseline, times: [ours, theirs] }) => {
                let ratio = theirs / ours;
                println!(
                    "| `{name}` | {case} | {ours:.2} | {baseline} | {theirs:.2} | {ratio:.2} | {target:.2} |"
                );
            }
            Err(error) => println!("| `{name}` | failed: {error} | | | | | {target:.2} |"),
        }
    }
}
