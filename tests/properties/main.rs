//! Seeded property tests, and the tools that they are written with.
//!
//! `CRANEGRAD_SEEDS=N` runs `N` times as many cases.

mod compiled;
mod derivatives;
mod families;
mod faulty_ops;
mod gradcheck;
mod library;
mod loops;
mod passes;
mod strategies;
#[path = "../support/mod.rs"]
mod support;

use proptest::test_runner::{Config, RngSeed};

fn scaled(count: u32) -> u32 {
    count * std::env::var("CRANEGRAD_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

/// The same `cases` in every run.
fn seeded(cases: u32) -> Config {
    Config {
        cases: scaled(cases),
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}
