//! `check_pass` against planted rewrites: it must catch each faulty one, and pass each sound one.
//!
//! A faulty one gets the default 2,000 programs, and a sound one 200. `CRANEGRAD_SEEDS=N` gives the sound
//! ones `N` times as many, and tries the faulty ones from a second seed too.

mod algebra;
mod rule;
mod search;
mod structure;

use cranegrad_ir::generate::{PassOptions, Program, check_pass_with, properties};
use cranegrad_ir::passes::Pass;

fn scale() -> u64 {
    std::env::var("CRANEGRAD_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

/// Each of `passes` must fail, on a small program whose file shows the fault again.
fn assert_caught<P: Pass>(passes: impl IntoIterator<Item = P>) {
    let mut missed = Vec::new();
    for pass in passes {
        for seed in 0..scale().min(2) {
            match check_pass_with(&pass, &PassOptions::default().seed(seed)) {
                Ok(coverage) => missed.push(format!("{}: {coverage}", pass.name())),
                Err(failure) if failure.cause.contains("never fired") => missed.push(failure.cause),
                Err(failure) => {
                    let replayed: Program = failure.to_string().parse().unwrap();
                    let fault =
                        properties::passes(&replayed, &[&pass]).err().map(|e| e.to_string());
                    assert_eq!(fault.as_ref(), Some(&failure.cause), "{failure}");
                    assert!(replayed.graph.insts().len() <= 12, "{failure}");
                }
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n\n"));
}

fn assert_sound<P: Pass>(passes: impl IntoIterator<Item = P>) {
    let options = PassOptions::default().programs(200 * scale());
    let alarm = |pass: P| check_pass_with(&pass, &options).err().map(|failure| failure.to_string());
    let alarms: Vec<_> = passes.into_iter().filter_map(alarm).collect();
    assert!(alarms.is_empty(), "{}", alarms.join("\n"));
}
