//! Checks that need no kernel, since they depend only on sizes and on parameters of one element.
//!
//! A back end makes them before its first step. If they are its only checks, it then cannot fail
//! midway: it saves nothing that it overwrites, and waits for no device.

use std::fmt::Display;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::interpret::elementwise;
use crate::passes::{FoldConstants, Pass, RemoveDead, Simplify, rewrite};
use crate::{DType, Graph, Inst, InterpretError, Op, Scalar, TypeError, Value};

/// What stands for `{}` in the text of a check whose kernel cannot report the value.
const UNKNOWN_VALUE: &str = "this number";

/// Checks, and the scalar arithmetic that leads to them.
#[derive(Debug)]
pub struct Preconditions {
    /// The positions of the parameters that they read. Those take the first slots.
    params: Vec<usize>,
    /// Each fills the next slot.
    steps: Vec<Step>,
}

#[derive(Debug)]
struct Step {
    op: Op,
    operands: SmallVec<[usize; 3]>,
    dtype: DType,
    label: Arc<str>,
}

impl Preconditions {
    /// The preconditions of the optimised `graph`, if it has any, and the graph that is left to run
    /// once they hold. Each check that is left has one operand.
    pub fn split_from(graph: &Graph) -> Result<(Option<Preconditions>, Graph), TypeError> {
        let is_uniform = uniform_values(graph);
        let is_precondition =
            |inst: &Inst| matches!(inst.op, Op::Check(_)) && is_uniform[inst.result().index()];
        let rest = rewrite(graph, |b, inst, operands| match (&inst.op, operands) {
            _ if is_precondition(inst) => b.full_like(1.0, operands[0]),
            (Op::Check(fault), &[holds, _]) => {
                b.push(Op::Check(Op::fault_showing(fault, UNKNOWN_VALUE).into()), &[holds])
            }
            (op, _) => b.push(op.clone(), operands),
        })?;

        let mut is_needed = vec![false; graph.value_count()];
        for inst in graph.insts().iter().rev() {
            if is_precondition(inst) || inst.results.iter().any(|x| is_needed[x.index()]) {
                inst.operands.iter().chain(&inst.results).for_each(|x| is_needed[x.index()] = true);
            }
        }
        if !is_needed.contains(&true) {
            return Ok((None, RemoveDead.run(&rest)?));
        }
        let rest = RemoveDead.run(&Simplify.run(&FoldConstants.run(&rest)?)?)?;
        Ok((Some(Preconditions::computing(graph, &is_needed)), rest))
    }

    fn computing(graph: &Graph, is_needed: &[bool]) -> Preconditions {
        let (mut params, mut steps) = (Vec::new(), Vec::new());
        let mut slots = vec![0; graph.value_count()];
        for (position, param) in graph.params().iter().enumerate() {
            if is_needed[param.index()] {
                slots[param.index()] = params.len();
                params.push(position);
            }
        }
        for inst in graph.insts() {
            let Some(&result) = inst.results.first().filter(|x| is_needed[x.index()]) else {
                continue;
            };
            let operands: SmallVec<_> = inst.operands.iter().map(|x| slots[x.index()]).collect();
            if inst.op.is_view() {
                slots[result.index()] = operands[0];
                continue;
            }
            slots[result.index()] = params.len() + steps.len();
            let (dtype, label) = (graph.ty(result).dtype, inst.label().into());
            steps.push(Step { op: inst.op.clone(), operands, dtype, label });
        }
        Preconditions { params, steps }
    }

    /// The positions of the parameters whose elements [`Preconditions::check`] takes.
    pub fn params(&self) -> &[usize] {
        &self.params
    }

    /// Fails as the interpreter would, where symbol `n` is `sizes[n]`.
    pub fn check(&self, elements: &[Scalar], sizes: &[i64]) -> Result<(), InterpretError> {
        let mut slots = SmallVec::<[Scalar; 32]>::from_slice(elements);
        for Step { op, operands, dtype, label } in &self.steps {
            let operands: SmallVec<[_; 3]> = operands.iter().map(|&slot| slots[slot]).collect();
            slots.push(match op {
                Op::Const(value, _) => *value,
                Op::Size(size) => Scalar::Int(size.at(sizes).ok_or_else(|| {
                    InterpretError::Inputs(format!("{size} is illegal for the sizes {sizes:?}"))
                })?),
                Op::Check(fault) if operands[0] == Scalar::Bool(false) => {
                    let shown = operands.get(1).copied();
                    return Err(InterpretError::failed_check(label, fault, shown));
                }
                Op::Check(_) => operands[0],
                _ => elementwise(op, &operands).convert(*dtype),
            });
        }
        Ok(())
    }
}

/// For each value, whether all its elements are one scalar that is known before the program runs.
fn uniform_values(graph: &Graph) -> Vec<bool> {
    let is_single = |value: Value| graph.ty(value).shape.iter().all(|size| *size == 1);
    let mut is_uniform = vec![false; graph.value_count()];
    graph.params().iter().for_each(|&param| is_uniform[param.index()] = is_single(param));
    for inst in graph.insts() {
        let keeps_uniform = match &inst.op {
            Op::Const(..) | Op::Size(_) => true,
            // With no elements, it would hold whatever the scalar is.
            Op::Check(_) => is_single(inst.result()),
            op => op.is_view() || op.is_elementwise(),
        };
        if keeps_uniform && inst.operands.iter().all(|x| is_uniform[x.index()]) {
            is_uniform[inst.result().index()] = true;
        }
    }
    is_uniform
}

impl Op {
    /// The text `fault` of an [`Op::Check`], with `value` in place of `{}`.
    #[doc(hidden)]
    pub fn fault_showing(fault: &str, value: impl Display) -> String {
        fault.replace("{}", &value.to_string())
    }
}

impl InterpretError {
    /// The error of a check with the text `fault`, whose second operand has the element `shown`.
    pub(crate) fn failed_check(label: &str, fault: &str, shown: Option<Scalar>) -> InterpretError {
        let fault = shown.map_or_else(|| fault.into(), |value| Op::fault_showing(fault, value));
        InterpretError::Check { op: label.into(), fault }
    }
}
