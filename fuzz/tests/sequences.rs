//! Seeded sequences of public calls. It is a program of its own, with one test, since it counts the
//! whole heap. The fuzz target of the same name goes further.

use cranegrad::ir::generate::Choices;
use cranegrad_fuzz::sequences::{Failure, check, listing};

fn bytes(seed: u64) -> Vec<u8> {
    let choices = &mut Choices::from_seed(seed);
    (0..100 + choices.below(200)).map(|_| choices.below(256) as u8).collect()
}

#[test]
fn every_way_to_run_a_sequence_agrees() -> Result<(), Failure> {
    let count = 200;
    let all: String = (0..count).map(|seed| listing(&bytes(seed))).collect();
    for step in
        ["Write", "Hooked", "Checkpoint", "Scan", "Nothing", "Number", "Ensure", "Index", "Opaque"]
    {
        assert!(all.contains(step), "no script has a {step}");
    }
    (0..count).try_for_each(|seed| check(&bytes(seed)))
}
