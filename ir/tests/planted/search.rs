//! What the search reports, and how users steer it.

use cranegrad_ir::Graph;
use cranegrad_ir::generate::{Failure, PassOptions, check_pass, check_pass_with};

use crate::rule::{Rewrite, rules};

fn few() -> PassOptions {
    PassOptions::default().programs(100)
}

/// A pattern that is too long to come about by chance.
const RARE: &str = "cranegrad-ir 1
    graph(%x: f64[s0, 3]) {
      %c: f64[s0, 3] = const 0.044715
      %a: f64[s0, 3] = mul %x, %c
      %b: f64[s0, 3] = sin %a
      %y: f64[s0, 3] = log1p %b
      return %y
    }";

#[test]
fn a_pass_that_never_fires_fails_until_it_has_a_seed_graph() -> Result<(), Failure> {
    let sound = rules("float: log1p sin mul x 0.044715 => log1p sin mul 0.044715 x");
    let failure = check_pass(&sound, 100).unwrap_err();
    assert!(failure.cause.contains("never fired, on 1"), "{failure}");
    assert!(failure.to_string().ends_with("`PassOptions::seed_graph`\n"), "{failure}");

    let seeded = few().seed_graph(RARE.parse().unwrap());
    assert!(check_pass_with(&sound, &seeded)?.pairs[&("log1p", "sin")].changed > 20);
    let faulty = rules("float: log1p sin mul x 0.044715 => log add 1 sin mul x 0.044715");
    assert!(check_pass_with(&faulty, &seeded).unwrap_err().cause.contains("result 0"));
    Ok(())
}

#[test]
fn a_seed_graph_that_cannot_run_is_refused_by_its_number() {
    let cause = |text: &str| {
        let graph: Graph = format!("cranegrad-ir 1 {text}").parse().unwrap();
        let options = few().seed_graph(RARE.parse().unwrap()).seed_graph(graph);
        check_pass_with(&rules("any: neg neg x => x"), &options).unwrap_err().cause
    };
    let huge = cause("graph(%x: f32[100000, 100000]) { return %x }");
    assert!(huge.starts_with("seed graph 1: a value exceeds the limit"), "{huge}");
    let opaque =
        cause("graph(%x: f32[2]) { %y: f32[2] = opaque \"Mine\"(%x) needs=[strided] return %y }");
    assert_eq!(opaque, "seed graph 1: Mine: no registry gave it any code");
}

#[test]
fn the_coverage_says_what_was_reached_and_what_changed() -> Result<(), Failure> {
    let coverage = check_pass_with(&rules("any: neg neg x => x"), &few())?;
    assert!(coverage.ops.len() > 55 && coverage.pairs.len() > 800, "{coverage}");
    let changed = coverage.ops.iter().filter(|(_, reach)| reach.changed > 0).map(|(&op, _)| op);
    assert!(
        Vec::from_iter(changed).contains(&"neg") && coverage.ops["matmul"].seen > 0,
        "{coverage}"
    );
    assert!(coverage.to_string().contains("): neg(neg) "), "{coverage}");
    assert_eq!(coverage.rounded, 0);
    assert_eq!(check_pass_with(&rules("any: neg neg x => x"), &few())?, coverage);
    Ok(())
}

#[test]
fn moved_rounding_is_counted_and_can_be_forbidden() -> Result<(), Failure> {
    let reciprocal = rules("float: div x c => mul x div 1 c");
    assert!(check_pass_with(&reciprocal, &few())?.rounded > 0);
    let failure = check_pass_with(&reciprocal, &few().same_bits()).unwrap_err();
    assert!(failure.to_string().contains("; flavour: exact"), "{failure}");
    check_pass_with(&rules("any: mul x 2 => add x x"), &few().same_bits()).map(drop)
}

#[test]
fn a_pass_that_panics_is_a_failure_with_a_small_program() {
    let panics = Rewrite("panics", |_, op, _| match op.name() {
        "cumsum" => std::panic::resume_unwind(Box::new("a running sum")),
        _ => None,
    });
    let failure = check_pass(&panics, 100).unwrap_err();
    assert_eq!((&*failure.cause, failure.program.graph.insts().len()), ("panic: a running sum", 1));
}
