//! IR text, with calls within calls and functions of sizes within each other.

use cranegrad::custom::Registry;
use cranegrad::{Backend, Result};
use cranegrad_ir::{Graph, MAX_NESTING};

use crate::support::{values, vector};
use crate::{FAR, on_a_small_stack};

const SIZE_LIMIT: usize = 64;

/// What comes before an inner graph, which gives `%y` from `%x`.
const CALLS: [&str; 2] =
    ["call \"F\"(%x) outputs=1 saved=[]", "scan \"scan\"(%x) length=1 carries=1 xs=0"];

/// Within so many `calls`, it adds to each element a size that has so many `functions`. That size is
/// the length less one for each function.
fn text(call: &str, calls: usize, functions: usize) -> String {
    let size = format!("{}s0{}", "max(0, ".repeat(functions), " - 1)".repeat(functions));
    let open = format!("graph(%x: i64[s0]) {{ %y: i64[s0] = {call} ").repeat(calls);
    let close = "return %y } ".repeat(calls);
    format!(
        "cranegrad-ir 1 {open} graph(%x: i64[s0]) {{
            %n: i64[] = size {size}
            %one: i64[1] = reshape %n
            %all: i64[s0] = broadcast %one
            %y: i64[s0] = add %x, %all
            return %y
        }} {close}"
    )
}

#[test]
fn text_at_both_limits_is_read_printed_and_run() -> Result<()> {
    on_a_small_stack(|| {
        for call in CALLS {
            let text = text(call, MAX_NESTING, SIZE_LIMIT);
            let graph: Graph = text.parse().unwrap();
            assert_eq!(graph.verify(), Ok(()));
            assert!(graph.to_string().parse() == Ok(graph.clone()));
            assert!(format!("{graph:?}").contains("s0"));
            for backend in [Backend::Compiled, Backend::Interpreter] {
                let results = Registry::default().run(&text, &[vector(&[1_i64; 100])], backend)?;
                assert_eq!(values(&results), [37.0; 100]);
            }
        }
        Ok(())
    })
}

#[test]
fn deeper_text_is_refused() {
    let message = |text: String| text.parse::<Graph>().unwrap_err().message;
    on_a_small_stack(|| {
        for call in CALLS {
            for past in [1, FAR] {
                let deep_calls = text(call, MAX_NESTING + past, 1);
                assert_eq!(message(deep_calls), "calls are nested too deeply");
                let deep_size = text(call, MAX_NESTING, SIZE_LIMIT + past);
                assert_eq!(message(deep_size), "this size is nested too deeply");
            }
        }
    })
}
