//! Runs each file of `filetests/`.
//!
//! A file opens with `; run:` and the steps to apply:
//! - the name of a pass, `pipeline` or `functionalise`;
//! - `jvp`, or `backward` for the backward half of the derivative, each by and of every float;
//! - `saving` or `recomputing` for the forward or the backward half after `save_or_recompute`.
//!
//! Cases follow, with a blank line before each. A case is a graph without its version line, and
//! then one of:
//! - `; expect:` and the graph that must come out, with any names for its values;
//! - `; unchanged`;
//! - `; copies inserted`, if it is the graph that must come out. What goes in has `%x` in place of
//!   each `%x.copy`;
//! - `; error:` and how the error must end.
//!
//! A case may also hold these lines:
//! - `; run:` and its own steps, in place of the file's;
//! - `; strides 0: [1, s0]`, the strides of a parameter for `insert-contiguous`;
//! - `; explain:` and a line that the passes must give. They must give just these, in order.

use std::error::Error;
use std::fs;

use cranegrad_ir::passes::{self, InsertClones, InsertContiguous, PIPELINE, Pass};
use cranegrad_ir::{Graph, Value, autodiff};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HEADER: &str = "cranegrad-ir 1\n";

fn apply(graph: Graph, step: &str, case: &str, explained: &mut Vec<String>) -> Result<Graph> {
    let floats = |values: &[Value]| -> Vec<bool> {
        values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
    };
    let (wrt, of) = (floats(graph.params()), floats(graph.results()));
    let vjp = || autodiff::vjp(&graph, &wrt, &of);
    let contiguous = insert_contiguous(case)?;
    let passes: &[&dyn Pass] = match step {
        "functionalise" => return Ok(passes::functionalise(&graph)?.graph),
        "jvp" => return Ok(autodiff::jvp(&graph, &wrt, &of)?),
        "backward" => return Ok(vjp()?.backward),
        "saving" => return Ok(passes::save_or_recompute(&vjp()?)?.forward),
        "recomputing" => return Ok(passes::save_or_recompute(&vjp()?)?.backward),
        "pipeline" => PIPELINE,
        "insert-clones" => &[&InsertClones],
        "release-early" => &[&const { passes::ReleaseEarly::new(256) }],
        "join-blocks" => &[&passes::JoinBlocks],
        "insert-contiguous" => &[&contiguous],
        "inline-composites" => &[&passes::InlineComposites { keeps: &|_, _, _| false }],
        _ => &[*PIPELINE.iter().find(|pass| pass.name() == step).ok_or("no such step")?],
    };
    Ok(passes::run(passes, &graph, |pass, before, _| explained.extend(pass.explain(before)))?)
}

fn insert_contiguous(case: &str) -> Result<InsertContiguous> {
    let mut pass = InsertContiguous::default();
    for line in directives(case, "; strides ") {
        let (position, strides) = line.split_once(": ").ok_or("strides lack a position")?;
        // Strides read as a shape does.
        let graph = parse(&format!("graph(%x: u8{strides}) {{ return }}"))?;
        pass.params.insert(position.parse()?, graph.ty(graph.params()[0]).shape.clone());
    }
    Ok(pass)
}

fn directives<'a>(case: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    case.lines().filter_map(move |line| line.strip_prefix(prefix))
}

fn parse(text: &str) -> Result<Graph> {
    Ok(format!("{HEADER}{text}").parse()?)
}

fn without_copies(text: &str) -> String {
    let kept: Vec<_> = text.lines().filter(|line| !line.contains(".copy:")).collect();
    kept.join("\n").replace(".copy", "")
}

fn check(steps: &str, case: &str) -> Result<()> {
    let steps = directives(case, "; run:").next().unwrap_or(steps);
    let mut explained = Vec::new();
    let mut run = |input: &str| {
        let step = |graph, step| apply(graph, step, case, &mut explained);
        steps.split_whitespace().try_fold(parse(input)?, step)
    };
    if let Some((input, expected)) = case.split_once("; error: ") {
        let error = run(input).err().ok_or("no error")?;
        return if error.to_string().ends_with(expected.trim()) { Ok(()) } else { Err(error) };
    }
    let (input, expected) = match case.split_once("; expect:") {
        Some((input, expected)) => (input.into(), expected),
        None if case.contains("; unchanged") => (case.into(), case),
        None if case.contains("; copies inserted") => (without_copies(case), case),
        None => return Err("no expectation".into()),
    };
    let found = run(&input)?;
    if found != parse(expected)? {
        return Err(format!("found\n{found}").into());
    }
    if !directives(case, "; explain: ").eq(&explained) {
        return Err(format!("found the explanation {explained:#?}").into());
    }
    Ok(())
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
