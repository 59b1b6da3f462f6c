//! No text makes the parser panic, and a graph that parses is valid and survives printing.

#![no_main]

use cranegrad::ir::Graph;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(graph) = text.parse::<Graph>() else { return };
    assert_eq!(graph.verify(), Ok(()), "\n{graph}");
    let printed = graph.to_string();
    assert_eq!(printed.parse(), Ok(graph), "\n{printed}");
});
