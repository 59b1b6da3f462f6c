//! Runs each file of `filetests/`.
//!
//! A file opens with `; run:` and the steps to apply: the names of passes, `pipeline`, or
//! `backward` for the backward half of the derivative. Cases follow, with a blank line before each.
//! A case is a graph without its version line, and then one of:
//! - `; expect:` and the graph that must come out, with any names for its values;
//! - `; unchanged`;
//! - `; error:` and how the error must end.

use std::error::Error;
use std::fs;

use cranegrad_ir::passes::{self, PIPELINE};
use cranegrad_ir::{Graph, Value, autodiff};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HEADER: &str = "cranegrad-ir 1\n";

fn apply(graph: Graph, step: &str) -> Result<Graph> {
    let floats = |values: &[Value]| -> Vec<bool> {
        values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
    };
    let passes = match step {
        "backward" => {
            let (wrt, of) = (floats(graph.params()), floats(graph.results()));
            return Ok(autodiff::vjp(&graph, &wrt, &of)?.backward);
        }
        "pipeline" => PIPELINE,
        _ => &[*PIPELINE.iter().find(|pass| pass.name() == step).ok_or("no such step")?],
    };
    Ok(passes::run(passes, &graph, |_, _, _| {})?)
}

fn parse(text: &str) -> Result<Graph> {
    Ok(format!("{HEADER}{text}").parse()?)
}

fn check(steps: &str, case: &str) -> Result<()> {
    let run = |input| steps.split_whitespace().try_fold(parse(input)?, apply);
    if let Some((input, expected)) = case.split_once("; error: ") {
        let error = run(input).err().ok_or("no error")?;
        return if error.to_string().ends_with(expected.trim()) { Ok(()) } else { Err(error) };
    }
    let unchanged = case.split_once("; unchanged").map(|(input, _)| (input, input));
    let (input, expected) = case.split_once("; expect:").or(unchanged).ok_or("no expectation")?;
    let found = run(input)?;
    if found == parse(expected)? { Ok(()) } else { Err(format!("found\n{found}").into()) }
}

#[test]
fn every_case_meets_its_expectation() -> Result<()> {
    let (mut cases, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/filetests"))? {
        let path = entry?.path();
        let text = fs::read_to_string(&path)?.replace("\r\n", "\n");
        let (command, rest) = text.split_once("\n\n").ok_or("a file has no cases")?;
        let steps = command.strip_prefix("; run:").ok_or("a file has no `; run:`")?;
        for case in rest.split("\n\n") {
            cases += 1;
            if let Err(fault) = check(steps, case) {
                failures.push(format!("{}:\n{case}\n{fault}", path.display()));
            }
        }
    }
    assert!(cases > 0 && failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}
