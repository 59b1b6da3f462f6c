//! Each operator family beside its baseline: `cargo bench --bench families [-- NAME...]`.
//!
//! The baselines in PyTorch run in `$PYTHON`, or else `python3`.

mod aqlm;
mod float8;
mod nested;
#[path = "../support/process.rs"]
mod process;
mod quantized;
mod race;
mod sparse;

use race::Outcome;

type Benchmark = fn() -> Outcome;

/// A name to choose each by, and the least ratio that it should reach, if it has one.
const BENCHMARKS: &[(&str, Option<f64>, Benchmark)] = &[
    ("aqlm", Some(3.0), aqlm::two_books),
    ("aqlm", None, aqlm::unpacked),
    ("aqlm", None, aqlm::one_large_book),
    ("bags", Some(1.0), sparse::bags_in_jit),
    ("bags", Some(1.0), sparse::bags_by_tape),
    ("bags", Some(1.0), sparse::bags_of_small_tables),
    ("group", Some(1.0), sparse::group_select),
    ("float8", Some(1.0 / 1.3), float8::linear),
    ("int8", Some(1.0), quantized::matmul),
    ("nested", Some(1.6), nested::linear),
];

fn main() {
    println!("| name | case | ours, ms | baseline | its ms | ratio | target |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for &(name, target, run) in BENCHMARKS.iter().filter(|(name, ..)| process::is_chosen(name)) {
        let target = target.map_or(String::new(), |target| format!("{target:.2}"));
        match run() {
            Ok(race::Row { case, baseline, times: [ours, theirs] }) => {
                let ratio = theirs / ours;
                println!(
                    "| `{name}` | {case} | {ours:.2} | {baseline} | {theirs:.2} | {ratio:.2} | {target} |"
                );
            }
            Err(error) => println!("| `{name}` | failed: {error} | | | | | {target} |"),
        }
    }
}
