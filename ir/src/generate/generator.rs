//! Growing a graph step by step.
//!
//! Invariants:
//! - No size shrinks when a symbol grows, so a size is least at 0 and greatest at the limits.
//! - Every instruction suits all those sizes, and keeps the promise of the graph's flavour.
//!
//! A step that would break a limit gives up. What it built so far stays as dead code.

use super::inputs::Domain;
use super::range::Range;
use super::{Choices, Flavour, Options, Program, Template};
use crate::BinaryOp::{Add, Div, Max, Min, Mul, Pow, Sub};
use crate::{
    BinaryOp, Builder, Composite, ConvolutionResult, DType, Op, ReduceOp, Scalar, Size, Type,
    UnaryOp, Value,
};

pub(super) const MAX_RANK: usize = 4;
const MAX_ATOMS_IN_SIZE: usize = 12;
const MAX_RESULTS: usize = 4;
/// The most error in a smooth value, in machine epsilons, relative to its bound or else to 1.
const MAX_ERROR: f64 = 4096.0;
/// The bound of a value that [`Generator::tamed`] gives.
const TAME_BOUND: f64 = 4.0;

pub(super) struct Generator<'a> {
    pub choices: &'a mut Choices,
    pub options: &'a Options,
    /// The results of the steps so far, oldest first.
    pub pool: Vec<Value>,
    /// Values that are to be results, whatever else uses them.
    pub exposed: Vec<Value>,
    pub size_limits: Vec<i64>,
    pub builder: Builder,
    /// In an edge program, which family of primitives it favours, and the size that most dims have.
    pub family: usize,
    pub usual_size: i64,
    /// Whether new indices are to be out of range at times.
    pub are_indices_stray: bool,
    /// By value. An edge program needs none.
    ranges: Vec<Range>,
    /// By parameter.
    domains: Vec<Domain>,
}

impl<'a> Generator<'a> {
    pub fn new(choices: &'a mut Choices, options: &'a Options) -> Self {
        Generator {
            choices,
            options,
            pool: Vec::new(),
            exposed: Vec::new(),
            size_limits: Vec::new(),
            builder: Builder::new(),
            family: super::chains::FAMILIES.len() - 1,
            usual_size: 2,
            are_indices_stray: false,
            ranges: Vec::new(),
            domains: Vec::new(),
        }
    }

    pub fn template(mut self) -> Template {
        let first = if self.is_edge() { self.first_of_chain() } else { self.unrelated_param() };
        self.pool.push(first);
        for _ in 0..self.choices.between(1, self.options.max_steps as i64) {
            let value = (0..4).find_map(|_| self.step());
            self.pool.extend(value);
        }
        let results = self.results();
        let graph = self.builder.graph();
        let has_f32 = graph.values().any(|value| graph.ty(value).dtype == DType::F32);
        let epsilon = if has_f32 { f32::EPSILON.into() } else { f64::EPSILON };
        // A smooth result that has no error may still be either zero.
        let tolerance = |x: &Value| match self.is_smooth() {
            true => (self.range(*x).error * epsilon).max(f64::MIN_POSITIVE),
            false => 0.0,
        };
        let tolerances = results.iter().map(tolerance).collect();
        let program = Program::new(self.builder.finish(results), self.options.flavour, tolerances);
        Template { program, size_limits: self.size_limits, domains: self.domains }
    }

    fn step(&mut self) -> Option<Value> {
        let latest = self.pool[self.pool.len() - 1];
        let x = if self.choices.one_in(4) { self.choices.pick(&self.pool) } else { latest };
        if self.options.may_fail && self.choices.one_in(4) {
            return self.fallible(x);
        } else if self.is_edge() {
            return self.link(x);
        }
        match self.choices.below(48) {
            0..=3 => self.unary(x),
            4..=10 => self.binary(x),
            11 => self.select(x),
            12..=13 => self.convert(x),
            14 => self.comparison(x),
            15 => self.broadcast(x),
            16 => self.permute(x),
            17 => self.permute_blocks(x),
            18 => self.reshape(x),
            19 => self.permute(x).and_then(|permuted| self.reshape(permuted)),
            20..=21 => self.slice(x),
            22 => self.along_a_dim(x),
            23 => self.concat(x),
            24..=25 => self.reduce(x),
            26..=27 => self.reduce_and_broadcast_back(x),
            28 => self.matmul(x),
            29 => self.gather(x),
            30 => self.scatter(x),
            31..=32 => self.update(x),
            33 => self.identity(x),
            34 => self.outlined(x),
            35 => self.opaque(x),
            36 => self.checked(x),
            37 => self.scan(x),
            38..=43 => self.bait(x),
            44..=45 => self.convolution(x),
            46 => self.other_composite(x),
            _ => Some(self.unrelated_param()),
        }
    }

    /// The latest values that nothing uses, and at times any other.
    fn results(&mut self) -> Vec<Value> {
        let uses = self.builder.graph().use_counts();
        let unused = self.pool.iter().rev().copied().filter(|value| uses[value.index()] == 0);
        let mut results: Vec<_> = unused.take(MAX_RESULTS).collect();
        if results.is_empty() || self.choices.one_in(2) {
            results.push(self.choices.pick(&self.pool));
        }
        results.append(&mut self.exposed);
        results.into_iter().map(|result| self.with_definite_zeros(result)).collect()
    }

    pub fn is_exact(&self) -> bool {
        self.options.flavour == Flavour::Exact
    }

    pub fn is_edge(&self) -> bool {
        self.options.flavour == Flavour::Edge
    }

    /// Whether results must be continuous in the floats, and stay finite.
    pub fn is_smooth(&self) -> bool {
        !self.is_exact() && !self.is_edge()
    }

    pub fn ty(&self, value: Value) -> Type {
        self.builder.ty(value).clone()
    }

    fn range(&self, value: Value) -> Range {
        if self.is_edge() { Range::default() } else { self.ranges[value.index()] }
    }

    /// Gives the newest value, `new`, the range of its `twin`.
    pub fn like(&mut self, new: Value, twin: Value) -> Value {
        self.ranges.push(self.range(twin));
        new
    }

    pub fn largest(&self, size: &Size) -> i64 {
        size.at(&self.size_limits).expect("every symbol has a limit")
    }

    pub fn may_be_zero(size: &Size) -> bool {
        size.eval(&|_| Some(0)) == Some(0)
    }

    /// By what factor a value of type `ty` may still grow; 0 if it is too large already.
    pub fn room(&self, ty: &Type) -> i64 {
        let budget = self.options.max_elements.max(1) as i64;
        ty.shape.iter().fold(budget, |room, size| room / self.largest(size).max(1))
    }

    pub fn param(&mut self, ty: Type, domain: Domain) -> Value {
        self.ranges.push(Domain::range());
        self.domains.push(domain);
        self.builder.param(ty)
    }

    /// Appends an instruction, unless it is ill typed or breaks a limit. Operands that are too
    /// large for it are tamed.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let ty = self.builder.graph().infer(&op, operands).ok()?.results.pop()?;
        let is_plain = ty.shape.iter().all(|size| size.atom_count() <= MAX_ATOMS_IN_SIZE);
        let most_dims =
            operands.iter().map(|&x| self.builder.ty(x).rank()).fold(MAX_RANK, usize::max);
        if !is_plain || ty.rank() > most_dims || self.room(&ty) == 0 {
            return None;
        } else if self.is_edge() {
            return self.builder.push(op, operands).ok();
        }
        self.push_if_comparable(&op, operands, ty.dtype).or_else(|| {
            // Scaling could move an operand out of the safe domain that it was given.
            if matches!(op, Op::Unary(_) | Op::Binary(Div | Pow)) {
                return None;
            }
            let tamed: Vec<_> = operands.iter().map(|&x| self.tamed(x)).collect();
            self.push_if_comparable(&op, &tamed, ty.dtype)
        })
    }

    fn push_if_comparable(&mut self, op: &Op, operands: &[Value], dtype: DType) -> Option<Value> {
        let range = self.range_after(op, operands, dtype);
        let is_sum = matches!(op, Op::Binary(Add | Sub) | Op::Reduce(ReduceOp::Sum, _))
            || matches!(op, Op::Cumsum(_) | Op::Matmul | Op::ScatterAdd(_))
            || op.as_composite().is_some();
        let is_comparable = match self.options.flavour {
            _ if !dtype.is_float() => true,
            Flavour::Exact => !is_sum || range.fits(dtype.widened()),
            _ => range.error <= MAX_ERROR * range.bound.max(1.0) && range.bound < 1e7,
        };
        let value = is_comparable.then(|| self.append(op.clone(), operands))?;
        let may_round = is_sum
            || matches!(op, Op::Binary(Mul | Div) | Op::Unary(UnaryOp::Sqrt) | Op::Reduce(..));
        if may_round && dtype != dtype.widened() && !range.fits(dtype) {
            // A conversion is where every implementation has to round a narrow float.
            let wide = self.append(Op::Convert(dtype.widened()), &[value]);
            return Some(self.append(Op::Convert(dtype), &[wide]));
        }
        Some(value)
    }

    /// Appends an instruction that is known to be well typed and comparable.
    fn append(&mut self, op: Op, operands: &[Value]) -> Value {
        let value = self.builder.push(op.clone(), operands).expect("the instruction is well typed");
        if self.is_edge() {
            return value;
        }
        let dtype = self.ty(value).dtype;
        let range = self.range_after(&op, operands, dtype);
        self.ranges.push(match dtype {
            DType::Bool => Range::of_constant(1.0),
            _ if self.is_exact() && !range.fits(dtype) => range.unbounded(),
            _ => range,
        });
        value
    }

    fn range_after(&self, op: &Op, operands: &[Value], dtype: DType) -> Range {
        let size =
            |operand: usize, dim: usize| self.largest(&self.ty(operands[operand]).shape[dim]);
        let rank = operands.first().map_or(0, |&first| self.ty(first).rank());
        let terms = match *op {
            Op::Reduce(_, ref dims) => dims.iter().map(|&dim| size(0, dim)).product(),
            Op::Cumsum(dim) => size(0, dim),
            Op::ScatterAdd(dim) => size(1, dim),
            _ if let Some(Composite::Convolution(own)) = op.as_composite() => {
                // No sum is longer than the elements that one batch of this operand has.
                let operand = usize::from(own.result != ConvolutionResult::Input);
                (rank - own.sliding.len() - 2..rank).map(|dim| size(operand, dim)).product()
            }
            _ if op.as_composite() == Some(&Composite::BagSum) => size(1, rank - 2),
            _ if *op == Op::Matmul || op.as_composite().is_some() => size(0, rank - 1),
            _ => 1,
        };
        let ranges: Vec<_> = operands.iter().map(|&operand| self.range(operand)).collect();
        let range = Range::after(op, &ranges, terms.max(1) as f64);
        let is_from_int = matches!(op, Op::Convert(_)) && self.ty(operands[0]).dtype.is_int();
        // With no infinity to give, an overflow or an empty maximum gives the largest number.
        let saturates = dtype == DType::F8E4M3 && matches!(op, Op::Convert(_) | Op::Reduce(..));
        if is_from_int || saturates { range.unbounded() } else { range }
    }

    pub fn constant(&mut self, value: Scalar, ty: Type) -> Value {
        self.append(Op::Const(value.convert(ty.dtype), ty), &[])
    }

    fn with_constant(&mut self, x: Value, op: BinaryOp, constant: f64) -> Value {
        let constant = self.constant(Scalar::Float(constant), self.ty(x));
        self.append(Op::Binary(op), &[x, constant])
    }

    /// A float made small again: clamped and rounded in an exact graph, and otherwise scaled.
    pub fn tamed(&mut self, x: Value) -> Value {
        let (dtype, range) = (self.ty(x).dtype, self.range(x));
        let is_coarse = !self.is_exact() || range.fraction_bits <= 1;
        if !dtype.is_float() || (range.bound <= TAME_BOUND && is_coarse) {
            return x;
        }
        if !self.is_exact() {
            return self.with_constant(x, Mul, 0.5 * TAME_BOUND / range.bound);
        }
        let raised = self.with_constant(x, Max, -TAME_BOUND);
        let clamped = self.with_constant(raised, Min, TAME_BOUND);
        let whole = self.append(Op::Unary(UnaryOp::Round), &[clamped]);
        self.ranges[whole.index()].bound = TAME_BOUND;
        whole
    }

    /// In an exact graph, `x` with each zero of unspecified sign made positive.
    pub fn with_definite_zeros(&mut self, x: Value) -> Value {
        if !(self.is_exact() && self.ty(x).dtype.is_float() && self.range(x).loose_zero) {
            return x;
        }
        let definite = self.with_constant(x, Add, 0.0);
        self.ranges[definite.index()].loose_zero = false;
        definite
    }
}
