//! Random programs with views, writes and calls: the passes on the traced form keep their meaning.
//!
//! That meaning is the program with a copy of every call's results and opaque call's operands.

use std::sync::Arc;

use cranegrad_ir::generate::Choices;
use cranegrad_ir::passes::{self, InlineCalls, InsertClones, InsertContiguous, PIPELINE, Pass};
use cranegrad_ir::{BinaryOp, Builder, Call, CallKind, Callee, DType, Graph, Handler};
use cranegrad_ir::{HandlerError, InterpretError, Literal, Need, Op, Scalar, Size, Type, Value};
use cranegrad_ir::{TypeError, interpret, interpret_in_place};

const PROGRAMS: u64 = 2000;

/// The opaque call that gives its operand's elements.
struct Same;

impl Handler for Same {
    fn run(&self, args: &[Literal], _: &[i64], _: &[Type]) -> Result<Vec<Literal>, HandlerError> {
        Ok(args.to_vec())
    }
}

#[derive(Clone, Copy)]
struct Variable {
    value: Value,
    root: Value,
    is_writable: bool,
}

struct Generator<'a> {
    choices: &'a mut Choices,
    b: Builder,
    variables: Vec<Variable>,
}

/// A graph in which calls nest up to `depth` deep. Each parameter says whether it may be written.
fn generate(choices: &mut Choices, params: &[(Type, bool)], depth: usize) -> Graph {
    let mut this = Generator { choices, b: Builder::new(), variables: Vec::new() };
    for (ty, is_writable) in params {
        let value = this.b.param(ty.clone());
        this.variables.push(Variable { value, root: value, is_writable: *is_writable });
    }
    for _ in 0..this.choices.below(4 + 5 * depth) {
        this.step(depth).unwrap();
    }
    let results: Vec<_> = (0..=this.choices.below(3)).map(|_| this.pick().value).collect();
    this.b.finish(results)
}

impl Generator<'_> {
    /// Recent variables are likelier, so that chains form.
    fn pick(&mut self) -> Variable {
        let count = self.variables.len();
        self.variables[self.choices.below(count).max(self.choices.below(count))]
    }

    fn define(&mut self, value: Value) {
        self.variables.push(Variable { value, root: value, is_writable: true });
    }

    fn step(&mut self, depth: usize) -> Result<(), TypeError> {
        let x = self.pick();
        let ty = self.b.ty(x.value).clone();
        match self.choices.below(10) {
            0..3 => {
                let view = self.view(&ty);
                let expands = matches!(&view, Op::Broadcast(shape) if shape[0] != 1);
                let is_writable = x.is_writable && !expands;
                let value = self.b.push(view, &[x.value])?;
                self.variables.push(Variable { value, root: x.root, is_writable });
            }
            3..6 if x.is_writable => {
                let values = self.values(&ty)?;
                self.b.push_all(Op::Write, &[x.value, values])?;
            }
            6..8 if depth > 0 => self.call(x, depth)?,
            8 => {
                let needs = vec![self.choices.pick(Need::ALL)];
                let kind = CallKind::Opaque { results: vec![ty], needs, is_pure: true };
                let callee = Callee { handler: Some(Arc::new(Same)), ..Callee::default() };
                let value = self.b.push(Op::Call(Call { callee, kind }.into()), &[x.value])?;
                self.define(value);
            }
            _ => {
                let other = self.values(&ty)?;
                let value = self.b.binary(BinaryOp::Add, x.value, other)?;
                self.define(value);
            }
        }
        Ok(())
    }

    fn view(&mut self, ty: &Type) -> Op {
        let dim = self.choices.below(ty.rank());
        let size = ty.shape[dim].as_const().unwrap();
        match self.choices.below(7) {
            0 => Op::Flip(dim),
            1 => Op::Permute((dim..ty.rank()).chain(0..dim).collect()),
            2 => Op::Reshape([ty.numel()][..].into()),
            3 => Op::Reshape(ty.shape.iter().rev().cloned().collect()),
            4 if ty.rank() < 4 => {
                let copies = Size::from(self.choices.pick(&[1, 2]));
                Op::Broadcast([copies].into_iter().chain(ty.shape.clone()).collect())
            }
            5 => self.choices.pick(&[Op::Detach, Op::Barrier]),
            _ => {
                let (start, step) =
                    (self.choices.below(size as usize) as i64, self.choices.pick(&[1, 2]));
                let len = (size - start + step - 1) / step;
                Op::Slice { dim, start: start.into(), len: len.into(), step }
            }
        }
    }

    /// An existing value of this type, which may overlap anything, or one that is like no other.
    fn values(&mut self, ty: &Type) -> Result<Value, TypeError> {
        let existing = self.pick().value;
        if self.b.ty(existing) == ty && self.choices.below(2) == 0 {
            return Ok(existing);
        }
        let positions = self.b.push(Op::Iota(ty.numel()), &[])?;
        let positions = self.b.reshape(positions, &ty.shape)?;
        let offset = self.b.full(1000.0 * self.choices.below(1000) as f64, ty.clone())?;
        self.b.binary(BinaryOp::Add, positions, offset)
    }

    fn call(&mut self, first: Variable, depth: usize) -> Result<(), TypeError> {
        let mut operands = vec![first];
        operands.extend((0..self.choices.below(2)).map(|_| self.pick()));
        // An input that shares its root with another must not be written.
        let are_apart = operands[1..].iter().all(|x| x.root != first.root);
        let param = |x: &Variable| (self.b.ty(x.value).clone(), x.is_writable && are_apart);
        let params: Vec<_> = operands.iter().map(param).collect();
        let body = generate(self.choices, &params, depth - 1);

        let (outputs, values) = (body.results().len(), operands.len() + body.results().len());
        let saved = (0..values).filter(|_| self.choices.below(8) == 0).collect();
        let call =
            Call { callee: Callee::default(), kind: CallKind::Traced { body, outputs, saved } };
        let operands: Vec<_> = operands.iter().map(|x| x.value).collect();
        for result in self.b.push_all(Op::Call(call.into()), &operands)? {
            self.define(result);
        }
        Ok(())
    }
}

fn programs() -> impl Iterator<Item = Graph> {
    let params = [[2, 3], [2, 2]].map(|dims| (Type::new(DType::I64, dims), true));
    (0..PROGRAMS).map(move |seed| generate(&mut Choices::from_seed(seed), &params, 2))
}

fn inputs() -> Vec<Literal> {
    let array = |dims, elements: std::ops::Range<i64>| {
        Literal::new(DType::I64, dims, elements.map(Scalar::Int)).unwrap()
    };
    vec![array(&[2, 3], 1..7), array(&[2, 2], 11..15)]
}

/// Inlines every call, between copies that leave no doubt about sharing or layout.
fn with_every_copy(graph: &Graph) -> Graph {
    let copied = passes::rewrite_all(graph, |b, inst, operands| {
        if let Some(body) = inst.op.body() {
            let results = b.inline(&with_every_copy(body), operands)?;
            return results.into_iter().map(|x| b.push(Op::Copy, &[x])).collect();
        }
        match inst.op {
            Op::Call(_) => {
                let copy = b.push(Op::Copy, operands)?;
                b.push_all(inst.op.clone(), &[copy])
            }
            _ => b.push_all(inst.op.clone(), operands),
        }
    });
    copied.unwrap()
}

/// The results, and what the inputs hold afterwards.
type Outcome = Result<(Vec<Literal>, Vec<Literal>), InterpretError>;

fn in_place(graph: &Graph) -> Outcome {
    let mut inputs = inputs();
    Ok((interpret_in_place(graph, &mut inputs, &[])?, inputs))
}

fn run(passes: &[&dyn Pass], graph: &Graph) -> Graph {
    passes::run(passes, graph, |_, _, _| {}).unwrap_or_else(|error| panic!("{error}\n{graph}"))
}

fn runnable(graph: &Graph) -> Graph {
    run(&[&InlineCalls, &InsertContiguous::default()], graph)
}

#[test]
fn the_inserted_copies_do_the_work_of_a_copy_everywhere() {
    let (mut lack_clones, mut lack_layouts) = (0, 0);
    for graph in programs() {
        let expected = Ok(in_place(&with_every_copy(&graph)).unwrap());
        let cloned = run(&[&InsertClones], &graph);
        assert_eq!(in_place(&runnable(&cloned)), expected, "{graph}");
        lack_clones += u64::from(in_place(&runnable(&graph)) != expected);
        lack_layouts += u64::from(in_place(&cloned) != expected);
    }
    // Otherwise the programs would be too tame to show a fault.
    assert!(lack_clones.min(lack_layouts) > PROGRAMS / 20, "{lack_clones}, {lack_layouts}");
}

#[test]
fn a_second_run_inserts_nothing() {
    for graph in programs() {
        let cloned = run(&[&InsertClones], &graph);
        assert_eq!(run(&[&InsertClones], &cloned), cloned, "{graph}");
        let copied = runnable(&cloned);
        assert_eq!(runnable(&copied), copied, "{graph}");
    }
}

#[test]
fn each_inserted_copy_has_one_line_of_explanation() {
    let length = |graph: &Graph| InlineCalls.run(graph).unwrap().insts().len();
    for graph in programs() {
        let inlined = run(&[&InlineCalls], &graph);
        let cases: [(&dyn Pass, _); 2] =
            [(&InsertClones, graph), (&InsertContiguous::default(), inlined)];
        for (pass, graph) in cases {
            let inserted = length(&run(&[pass], &graph)) - length(&graph);
            assert_eq!(pass.explain(&graph).len(), inserted, "{}\n{graph}", pass.name());
        }
    }
}

#[test]
fn the_functional_form_gives_the_same_before_and_after_the_pipeline() {
    for graph in programs() {
        let expected = in_place(&with_every_copy(&graph)).unwrap();
        let functional = passes::functionalise(&run(&[&InsertClones], &graph));
        let functional = functional.unwrap_or_else(|error| panic!("{error}\n{graph}"));
        assert!(!functional.graph.has_writes(), "{graph}");
        for version in [&functional.graph, &run(PIPELINE, &functional.graph)] {
            let mut after = inputs();
            let mut results = interpret(&runnable(version), &after).unwrap();
            let finals = results.split_off(graph.results().len());
            functional.written.iter().zip(finals).for_each(|(&at, value)| after[at] = value);
            assert_eq!((results, after), expected, "{graph}\n{version}");
        }
    }
}

#[test]
fn printing_and_parsing_give_an_equal_graph() {
    for graph in programs().take(500) {
        let functional = passes::functionalise(&run(&[&InsertClones], &graph)).unwrap().graph;
        for graph in [graph, functional] {
            assert_eq!(graph.to_string().parse().as_ref(), Ok(&graph), "{graph}");
        }
    }
}
