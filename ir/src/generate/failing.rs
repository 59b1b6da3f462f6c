//! The steps that may fail on their data, and sizes that only just have a value.

use super::Program;
use super::calls::traced;
use super::generator::Generator;
use super::inputs::Domain;
use crate::{
    BinaryOp, Builder, CompareOp, Course, DType, Graph, Op, Scalar, Size, Symbol, Type, Value,
};

impl Program {
    /// Whether a size has coefficients so large that a pass, a derivative or a back end may refuse the
    /// program with an error. Only a [failing](super::Options::failing) one has.
    pub fn has_huge_sizes(&self) -> bool {
        fn has_any(graph: &Graph) -> bool {
            graph.insts().iter().any(|inst| match &inst.op {
                Op::Slice { start, .. } => start.magnitude().is_none_or(|own| own >= 1 << 31),
                op => op.body().is_some_and(has_any),
            })
        }
        has_any(&self.graph)
    }
}

impl Generator<'_> {
    /// `x` or something made from it, after a step that fails on many of its inputs.
    pub fn fallible(&mut self, x: Value) -> Option<Value> {
        match self.choices.below(10) {
            0..=2 => self.with_stray_index(x),
            3..=5 => self.behind_a_doubtful_check(x),
            6..=7 => self.divide_integers(&self.ty(x)).map(|()| x),
            _ => self.at_a_huge_offset(x),
        }
    }

    fn with_stray_index(&mut self, x: Value) -> Option<Value> {
        self.are_indices_stray = true;
        let indexed = if self.choices.one_in(3) { self.scatter(x) } else { self.gather(x) };
        self.are_indices_stray = false;
        self.exposed.extend(indexed.filter(|_| !self.choices.one_in(4)));
        indexed
    }

    /// A check of a scalar or of each element, at times in a call or a loop, and often unused.
    fn behind_a_doubtful_check(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let own = if self.choices.one_in(3) { Type::scalar(ty.dtype) } else { ty.clone() };
        let holds = self.param(own.with_dtype(DType::Bool), Domain::MostlyTrue);
        let number = self.builder.graph().insts().len();
        let check = Op::Check(format!("condition {number} is false").into());
        let checked = match self.choices.below(6) {
            0 => {
                let shown = self.data_param(own);
                self.push(
                    Op::Check(format!("value {number} cannot be {{}}").into()),
                    &[holds, shown],
                )?
            }
            1 => {
                let mut body = Builder::new();
                let inner = body.param(self.ty(holds));
                let inner = body.push(check, &[inner]).ok()?;
                self.push(traced(body.finish([inner]), 0, Vec::new()), &[holds])?
            }
            2 if own.shape.first().is_some_and(|length| self.largest(length) <= 600) => {
                let parts = [&[][..], &[holds], &[]];
                let step =
                    |b: &mut Builder, [_, row, _]: [Vec<_>; 3]| Ok(vec![b.push(check, &row)?]);
                let rows = self
                    .builder
                    .scan(
                        Course { length: &own.shape[0], is_reversed: false, guard: None },
                        parts,
                        step,
                    )
                    .ok()?;
                self.like(rows[0], holds)
            }
            _ => self.push(check, &[holds])?,
        };
        if self.choices.one_in(2) {
            return Some(x);
        }
        let (gate, zeros) = (self.expanded(checked, &ty)?, self.constant(Scalar::Int(0), ty));
        self.push(Op::Select, &[gate, x, zeros])
    }

    /// A division of integers with the shape of `like`, as a front end writes it: after a check.
    fn divide_integers(&mut self, like: &Type) -> Option<()> {
        let ty = like.with_dtype(self.choices.pick(&[DType::I64, DType::I32, DType::U8]));
        let [a, b] = [(); 2].map(|()| self.param(ty.clone(), Domain::Small));
        let zeros = self.constant(Scalar::Int(0), ty);
        let is_legal = self.push(Op::Compare(CompareOp::Ne), &[b, zeros])?;
        self.push(Op::Check("division by zero".into()), &[is_legal])?;
        let division = self.choices.pick(&[BinaryOp::Quot, BinaryOp::Rem]);
        let result = self.push(Op::Binary(division), &[a, b])?;
        self.exposed.push(result);
        Some(())
    }

    /// A slice of `x` whose start has huge coefficients, which cancel for all the legal sizes.
    fn at_a_huge_offset(&mut self, x: Value) -> Option<Value> {
        let number = self.choices.pick_if_any(0..self.size_limits.len())?;
        let (symbol, limit) = (Size::var(Symbol(number as u32)), self.size_limits[number]);
        let zero = match self.choices.below(3) {
            0 => symbol.at_least(limit) - limit,
            1 => symbol.at_most(limit) - &symbol,
            _ => (&symbol + 1).floor_div(2) + symbol.floor_div(2) - &symbol,
        };
        let bits = self.choices.pick(&[31, 32, 48, 58, 59, 60, 61]).min(61 - limit.max(1).ilog2());
        let (zero, dim) = (zero * (1_i64 << bits), self.dim(x)?);
        let size = self.ty(x).shape[dim].clone();
        let start = self.cut(&size);
        let slice = Op::Slice { dim, start: &start + zero, len: size - start, step: 1 };
        let slice = self.push(slice, &[x])?;
        self.exposed.extend(self.choices.one_in(2).then_some(slice));
        Some(slice)
    }
}
