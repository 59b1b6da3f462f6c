//! Programs in the traced form. A write changes every value that shares its storage, so no range of
//! a float would hold; these programs use integers, which are always exact.

use super::calls::{same, traced};
use super::inputs::Domain;
use super::{Choices, Flavour, Options, Program, Template};
use crate::{BinaryOp, Builder, CompareOp, DType, Graph, Need, Op, Size, Type, TypeError, Value};

const MAX_DEPTH: usize = 2;

pub(super) fn template(choices: &mut Choices, options: &Options) -> Template {
    let mut param = || {
        let largest = options.max_elements.isqrt();
        let side = if choices.one_in(8) { largest } else { largest.min(4) };
        (Type::new(DType::I64, [(); 2].map(|()| choices.between(1, side as i64))), true)
    };
    let params = [param(), param()];
    let graph = generate(choices, &params, *options, MAX_DEPTH);
    let domain = Domain::Index { size: 1000.into(), is_stray: false };
    let tolerances = vec![0.0; graph.results().len()];
    let program = Program::new(graph, Flavour::Aliased, tolerances);
    Template { program, size_limits: Vec::new(), domains: vec![domain; 2] }
}

#[derive(Clone, Copy)]
struct Alias {
    value: Value,
    root: Value,
    is_writable: bool,
}

struct AliasGenerator<'a> {
    choices: &'a mut Choices,
    options: Options,
    b: Builder,
    variables: Vec<Alias>,
}

/// A graph in which calls nest up to `depth` deep. Each parameter says whether it may be written.
fn generate(
    choices: &mut Choices,
    params: &[(Type, bool)],
    options: Options,
    depth: usize,
) -> Graph {
    let mut this = AliasGenerator { choices, options, b: Builder::new(), variables: Vec::new() };
    for (ty, is_writable) in params {
        let value = this.b.param(ty.clone());
        this.variables.push(Alias { value, root: value, is_writable: *is_writable });
    }
    for _ in 0..this.choices.below(options.max_steps + 1) {
        this.step(depth).expect("each step is well typed");
    }
    let results: Vec<_> = (0..=this.choices.below(3)).map(|_| this.pick().value).collect();
    this.b.finish(results)
}

impl AliasGenerator<'_> {
    /// Recent variables are likelier, so that chains form.
    fn pick(&mut self) -> Alias {
        let count = self.variables.len();
        self.variables[self.choices.below(count).max(self.choices.below(count))]
    }

    fn define(&mut self, value: Value) {
        self.variables.push(Alias { value, root: value, is_writable: true });
    }

    fn step(&mut self, depth: usize) -> Result<(), TypeError> {
        let x = self.pick();
        let ty = self.b.ty(x.value).clone();
        match self.choices.below(10) {
            _ if self.options.may_fail && self.choices.one_in(6) => {
                let limit = self.b.full(self.choices.pick(&[900.0, 1000.0, 500_000.0]), ty)?;
                let holds = self.b.compare(CompareOp::Lt, x.value, limit)?;
                self.b.push(Op::Check("a number is too large".into()), &[holds])?;
            }
            0..3 => {
                let view = self.view(&ty);
                let expands = matches!(&view, Op::Broadcast(shape) if shape[0] != 1);
                let is_writable = x.is_writable && !expands;
                let value = self.b.push(view, &[x.value])?;
                self.variables.push(Alias { value, root: x.root, is_writable });
            }
            3..6 if x.is_writable => {
                let values = self.values(&ty)?;
                self.b.push_all(Op::Write, &[x.value, values])?;
            }
            6..8 if depth > 0 => self.call(x, depth)?,
            8 => {
                let call = same(ty, self.choices.pick(Need::ALL), true);
                let value = self.b.push(call, &[x.value])?;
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
        let size = ty.shape[dim].constant();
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
                let start = self.choices.below(size as usize) as i64;
                let step = self.choices.pick(&[1, 2]);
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

    fn call(&mut self, first: Alias, depth: usize) -> Result<(), TypeError> {
        let mut operands = vec![first];
        operands.extend((0..self.choices.below(2)).map(|_| self.pick()));
        // An input that shares its root with another must not be written.
        let are_apart = operands[1..].iter().all(|x| x.root != first.root);
        let param = |x: &Alias| (self.b.ty(x.value).clone(), x.is_writable && are_apart);
        let params: Vec<_> = operands.iter().map(param).collect();
        let body =
            generate(self.choices, &params, self.options.max_steps(5 * depth - 2), depth - 1);

        let (outputs, values) = (body.results().len(), operands.len() + body.results().len());
        let saved = (0..values).filter(|_| self.choices.below(8) == 0).collect();
        let operands: Vec<_> = operands.iter().map(|x| x.value).collect();
        for result in self.b.push_all(traced(body, outputs, saved), &operands)? {
            self.define(result);
        }
        Ok(())
    }
}
