//! Passes that a user adds to the pipeline.

use cranegrad::custom::CustomOp;
use cranegrad::ir::generate::{PassOptions, check_pass_with};
use cranegrad::ir::passes::{Pass, rewrite};
use cranegrad::ir::{Graph, Op, TypeError, UnaryOp};
use cranegrad::{Backend, ErrorKind, Result, Tensor, grad, jit};

use crate::faulty_ops::{Fault, Square};
use crate::support::{assert_fails, values, vector};

struct With(fn(&Graph) -> Result<Graph, TypeError>);

impl Pass for With {
    fn name(&self) -> &'static str {
        "mine"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        self.0(graph)
    }
}

/// It changes the meaning, so that a test can see that it ran.
fn cos_to_neg(graph: &Graph) -> Result<Graph, TypeError> {
    rewrite(graph, |b, inst, operands| match inst.op {
        Op::Unary(UnaryOp::Cos) => {
            b.push(Op::Copy, operands).and_then(|x| b.unary(UnaryOp::Neg, x))
        }
        _ => b.push(inst.op.clone(), operands),
    })
}

fn slope(x: &Tensor) -> Result<Tensor> {
    grad(x, |x| x.sin()?.sum_all())
}

#[test]
fn a_pass_sees_backward_and_is_reported() -> Result<()> {
    let (x, function) = (vector(&[2.0]), jit(slope).with_pass(With(cos_to_neg)).strict());
    assert_eq!(values(&function.call(&x)?), [-2.0]);
    assert!(
        function
            .inspect(&x)?
            .passes
            .iter()
            .any(|pass| pass.name == "mine" && pass.ir.contains("neg"))
    );
    assert_eq!(values(&function.backend(Backend::Interpreter).call(&x)?), [2_f64.cos()]);

    let (_, pullback) = jit(|x: &Tensor| x.sin()).with_pass(With(cos_to_neg)).vjp(&x)?;
    assert_eq!(values(&pullback.call(&x)?), [-4.0]);
    Ok(())
}

#[test]
fn a_pass_that_breaks_the_graph_is_an_error_that_names_it() {
    let run = |pass| jit(slope).with_pass(With(pass)).call(&vector(&[2.0]));
    assert_fails(
        run(|graph| Ok(graph.clone().with_results([]))),
        ErrorKind::Internal,
        "the pass mine failed: the types",
    );
    let stray = |graph: &Graph| Ok(Graph::default().with_results(graph.results().to_vec()));
    assert_fails(run(stray), ErrorKind::Internal, "the pass mine failed: invalid IR");
}

#[test]
fn a_traced_function_seeds_the_search_with_its_opaque_ops() -> Result<()> {
    /// Takes `cos` for `neg`, but only after the user's own kernel.
    fn after_a_kernel(graph: &Graph) -> Result<Graph, TypeError> {
        let is_own = |call: &cranegrad::ir::Call| call.callee.name == "Square";
        if graph.has_call(&is_own) { cos_to_neg(graph) } else { Ok(graph.clone()) }
    }
    let loss = |x: &Tensor| Square::new(Fault::None).call([x])?[0].sin()?.sum_all();
    let step = jit(|x: &Tensor| grad(x, loss));
    let graph = step.graph(&vector(&[1.0_f32, 2.0, 3.0]).dynamic(0)?)?;
    assert_eq!(step.compiles(), 0);

    let few = PassOptions::default().programs(20);
    let unseeded = check_pass_with(&With(after_a_kernel), &few).unwrap_err();
    assert!(unseeded.cause.contains("never fired"), "{unseeded}");
    let seeded = check_pass_with(&With(after_a_kernel), &few.seed_graph(graph)).unwrap_err();
    assert!(seeded.cause.starts_with("after mine: result"), "{seeded}");
    Ok(())
}
