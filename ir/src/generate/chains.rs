//! The steps of an edge program: chains of related primitives, in the patterns that rewrites look for.
//!
//! Nothing is kept in a safe domain, so each primitive meets the next directly.

use std::sync::LazyLock;

use super::edges::{edge, moderate};
use super::generator::Generator;
use crate::{BinaryOp, Blocks, CompareOp, Composite, DType, Op, ReduceOp, Scalar, Shape, Type};
use crate::{CallKind, Convolution, ConvolutionResult, UnaryOp, Value};

/// Primitives that rewrites tend to combine. Their attributes are drawn anew at each use.
pub(super) struct Family {
    dtypes: &'static [DType],
    pub ops: Vec<Op>,
}

/// The last one has every primitive, once.
pub(super) static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    use BinaryOp::*;
    use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8};
    use UnaryOp::*;
    let unary = |all: &[UnaryOp]| Vec::from_iter(all.iter().copied().map(Op::Unary));
    let binary = |all: &[BinaryOp]| Vec::from_iter(all.iter().copied().map(Op::Binary));
    let compare = Vec::from_iter(CompareOp::ALL.iter().copied().map(Op::Compare));
    let reduce = Vec::from_iter(ReduceOp::ALL.iter().map(|&op| Op::Reduce(op, Default::default())));
    let slice = Op::Slice { dim: 0, start: 0.into(), len: 0.into(), step: 1 };
    let (broadcast, reshape) = (Op::Broadcast(Shape::new()), Op::Reshape(Shape::new()));
    let views = vec![
        broadcast,
        reshape,
        Op::Permute(Default::default()),
        slice,
        Op::Flip(0),
        Op::Concat(0),
    ];
    let blocks = Blocks { shapes: Vec::new(), order: Default::default() }.into_op();
    let indexing = vec![Op::Gather(0), Op::ScatterAdd(0), Op::Argsort(0), Op::Update(Vec::new())];
    let (convert, sum) = (Op::Convert(F32), reduce[0].clone());
    let ring = [unary(&[Neg]), binary(&[Add, Sub, Mul])].concat();
    let maths =
        unary(&[Sqrt, Exp, Exp, Expm1, Log, Log2, Log1p, Sin, Cos, Tanh, Sigmoid, Erf, Abs]);
    let rounding = unary(&[Floor, Ceil, Round, Trunc]);

    let floats = &[F32, F32, F32, F32, F64, F64, F16, BF16];
    let numbers = &[F32, F32, F32, F32, F64, BF16, I32, I64, U8];
    let integers = &[I32, I32, I64, I64, I8, I16, U8, Bool];
    let family = |dtypes, ops: &[&[Op]]| Family { dtypes, ops: ops.concat() };
    let mut families = vec![
        family(floats, &[&maths, &ring, &binary(&[Add, Mul, Div, Div, Pow, Pow])]),
        family(floats, &[&ring, &binary(&[Add, Mul, Div, Div, Pow]), &unary(&[Exp, Log, Sqrt])]),
        family(numbers, &[&ring, &ring, &unary(&[Abs]), &binary(&[Div, Quot, Rem, Max, Min])]),
        family(
            numbers,
            &[
                &compare,
                &[Op::Select, Op::Select, Op::Select, convert.clone()],
                &unary(&[Not, Not, Neg, Abs]),
                &binary(&[And, Or, Xor, Max, Min, Sub, Mul]),
            ],
        ),
        family(integers, &[&binary(BinaryOp::ALL), &ring, &unary(&[Not, Abs]), &compare[2..]]),
        family(DType::ALL, &[&vec![convert.clone(); 8], &rounding, &ring, &compare[2..]]),
        family(
            numbers,
            &[&views, &views, &ring[..2], &[blocks, Op::Copy, Op::Barrier, Op::Detach]],
        ),
        family(
            numbers,
            &[&reduce, &[sum, Op::Cumsum(0), Op::Matmul, Op::Matmul, convert], &ring, &views],
        ),
        family(numbers, &[&indexing, &indexing, &views, &ring[..2]]),
    ];
    let (result, sliding, extents) = (ConvolutionResult::Output, Vec::new(), Shape::new());
    let convolution = Convolution { result, sliding, extents }.into_op();
    let composites = [convolution, Composite::Attention { is_causal: false }.into_op()];
    let mut all = Vec::from_iter(families.iter().flat_map(|family| family.ops.clone()));
    all.sort_by_key(Op::name);
    all.dedup();
    families
        .push(family(&[F32, F32, F64], &[&composites, &composites, &composites, &views, &ring]));
    families.push(family(DType::ALL, &[&all]));
    families
});

impl Generator<'_> {
    /// The first parameter of an edge program, whose sizes are often equal.
    pub fn first_of_chain(&mut self) -> Value {
        self.family = self.choices.below(FAMILIES.len());
        self.usual_size = match self.options.max_elements {
            ..1000 => self.choices.pick(&[2, 2, 3, 4, 4, 8]),
            _ => self.choices.pick(&[8, 16, 17, 32, 64, 100, 128, 257, 1024]),
        };
        let dtype = self.choices.pick(FAMILIES[self.family].dtypes);
        if FAMILIES[self.family].ops[0].as_composite().is_none() || self.options.max_elements < 64 {
            return self.param_of(dtype);
        }
        // Channels and examples, and then one or two spatial dims.
        let spatial = self.choices.pick(&[&[4][..], &[7], &[3, 3], &[4, 4], &[3, 5]]);
        let leading = [(); 2].map(|()| self.choices.between(1, 2));
        self.data_param(Type::new(dtype, leading.into_iter().chain(spatial.iter().copied())))
    }

    /// One more primitive on `x`: mostly of the program's family, and often the one that gave `x`.
    pub fn link(&mut self, x: Value) -> Option<Value> {
        let family = match self.choices.below(36) {
            0..=4 if let Some(def) = self.builder.graph().def(x) => {
                return self.like_op(&def.op.clone(), x);
            }
            5..=8 => FAMILIES.len() - 1,
            9..=12 if let Some(again) = self.repeat(x) => return Some(again),
            13 => {
                let steps = [
                    Self::reduce_and_broadcast_back,
                    Self::reduce_and_broadcast_back,
                    Self::outlined,
                    Self::opaque,
                    Self::opaque,
                    Self::opaque_twice,
                    Self::checked,
                    Self::scan,
                    Self::convolution,
                    Self::attention,
                ];
                return self.choices.pick(&steps)(self, x);
            }
            14 => {
                let generated = match self.choices.one_in(3) {
                    true => self.operand(&self.ty(x))?,
                    false => self.telling_constant(&self.ty(x)),
                };
                let op = self.choices.pick(&FAMILIES[self.family].ops);
                return self.like_op(&op, generated);
            }
            _ => self.family,
        };
        let dtype = self.ty(x).dtype;
        let inverse = self.builder.graph().def(x).and_then(|def| inverse(&def.op));
        if let Some(inverse) = inverse.filter(|op| accepts(op, dtype) && self.choices.one_in(6)) {
            return self.like_op(&inverse, x);
        }
        let ops = FAMILIES[family].ops.iter().filter(|op| accepts(op, dtype));
        let op = self.choices.pick_if_any(ops)?;
        self.like_op(op, x)
    }

    /// An instruction that has led to `x`, once more. It is applied to `x`, as to undo a view around
    /// some work, or to its own operands, as or nearly as before, which tempts a pass to merge the two.
    fn repeat(&mut self, x: Value) -> Option<Value> {
        let first = self.builder.graph().def(x)?.clone();
        let mut def = first.clone();
        match self.choices.below(6) {
            0..=1 => *def.operands.first_mut()? = x,
            2 => {
                def = self.builder.graph().def(*def.operands.first()?)?.clone();
                *def.operands.first_mut()? = x;
            }
            kind => {
                self.exposed.push(x);
                if kind > 3 {
                    def.op = self.tweaked(&def.op, &def.operands);
                }
            }
        }
        // A condition on the symbols need not hold up to their limits, unless the graph has it already.
        let conditions = self.builder.graph().infer(&def.op, &def.operands).ok()?.conditions;
        if !conditions.is_empty() && (&def.op, &def.operands) != (&first.op, &first.operands) {
            return None;
        }
        if def.results.len() == 1 {
            return self.push(def.op, &def.operands);
        }
        self.builder.push_all(def.op, &def.operands).ok()?.pop()
    }

    /// The primitive of `op` on `x`, with new attributes and other operands.
    pub fn like_op(&mut self, op: &Op, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        match op {
            Op::Unary(_) | Op::Copy | Op::Detach | Op::Barrier => self.push(op.clone(), &[x]),
            Op::Binary(_) | Op::Compare(_) => {
                let other = self.partner(x)?;
                let operands = if self.choices.one_in(3) { [other, x] } else { [x, other] };
                self.push(op.clone(), &operands)
            }
            Op::Select => self.select_by_comparison(x),
            Op::Convert(_) => {
                let source = self.builder.graph().def(x).and_then(|def| def.operands.first());
                match source.map(|&source| self.builder.ty(source).dtype) {
                    Some(back) if back != ty.dtype && self.choices.one_in(2) => {
                        self.converted(x, back)
                    }
                    _ => self.convert(x),
                }
            }
            Op::Broadcast(_) => self.broadcast(x),
            Op::Reshape(_) => self.reshape(x),
            Op::Permute(_) => self.permute(x),
            Op::PermuteBlocks(_) => self.permute_blocks(x),
            Op::Slice { .. } => self.any_slice(x),
            Op::Flip(_) => self.dim(x).and_then(|dim| self.push(Op::Flip(dim), &[x])),
            Op::Cumsum(_) => self.dim(x).and_then(|dim| self.push(Op::Cumsum(dim), &[x])),
            Op::Argsort(_) => self.dim(x).and_then(|dim| self.push(Op::Argsort(dim), &[x])),
            Op::Concat(_) => match self.choices.below(6) {
                0..=1 => {
                    let (twin, dim) = (self.twin(x, 2)?, self.dim(x)?);
                    self.push(Op::Concat(dim), &[x, twin])
                }
                2 => {
                    let dim = if self.choices.one_in(2) {
                        ty.rank().checked_sub(1)?
                    } else {
                        self.dim(x)?
                    };
                    let padding = self.telling_constant(&ty.with_size(dim, 1));
                    self.push(Op::Concat(dim), &[padding, x, padding])
                }
                _ => self.concat(x),
            },
            &Op::Reduce(reduction, _) => {
                let dims = self.reduced_dims(x)?;
                self.push(Op::Reduce(reduction, dims), &[x])
            }
            Op::Matmul if self.choices.one_in(2) => {
                let mut operands = [x, self.partner(x)?];
                self.choices.shuffle(&mut operands);
                self.push(Op::Matmul, &operands).or_else(|| self.matmul(x))
            }
            Op::Matmul => self.matmul(x),
            Op::Gather(_) | Op::ScatterAdd(_)
                if let Some(again) = self.at_the_same_index(op, x) =>
            {
                Some(again)
            }
            Op::Gather(_) => self.gather(x),
            Op::ScatterAdd(_) => self.scatter(x),
            Op::Update(_) => self.update(x),
            Op::Call(call) => match &call.kind {
                CallKind::Composite(Composite::Convolution(_)) => self.convolution(x),
                CallKind::Composite(_) => self.attention(x),
                CallKind::Scan(_) => self.scan(x),
                _ => None,
            },
            _ => None,
        }
    }

    /// At times, a gather or a scatter `op` on `x` with the index of the one that gave `x`.
    fn at_the_same_index(&mut self, op: &Op, x: Value) -> Option<Value> {
        let def = self.builder.graph().def(x).filter(|_| self.choices.one_in(2))?;
        let (&(Op::Gather(dim) | Op::ScatterAdd(dim)), &[base, index, ..]) =
            (&def.op, &def.operands[..])
        else {
            return None;
        };
        let is_like_base = self.ty(x) == self.ty(base);
        match op {
            Op::Gather(_) if is_like_base => self.push(Op::Gather(dim), &[x, index]),
            Op::ScatterAdd(_) if self.ty(x).shape == self.ty(index).shape => {
                let base = self.partner(base)?;
                self.push(Op::ScatterAdd(dim), &[base, index, x])
            }
            Op::ScatterAdd(_) => {
                let updates = self.earlier_or_new(&self.ty(index).with_dtype(self.ty(x).dtype));
                self.push(Op::ScatterAdd(dim), &[x, index, updates])
            }
            _ => None,
        }
    }

    /// A second operand for `x`, which mostly has something in common with it.
    fn partner(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let sources =
            self.builder.graph().def(x).map(|def| def.operands.clone()).unwrap_or_default();
        let source =
            self.choices.pick_if_any(sources.into_iter().filter(|&y| *self.builder.ty(y) == ty));
        match self.choices.below(19) {
            0 => Some(x),
            1..=3 => Some(self.earlier_or_new(&ty)),
            4..=8 => Some(self.telling_constant(&ty)),
            9..=11 => self.twin(x, 2).filter(|&twin| self.ty(twin) == ty),
            12 => {
                let earlier = self.earlier_or_new(&ty);
                self.link(earlier).filter(|&other| self.ty(other) == ty)
            }
            13..=14 => self.operand(&ty),
            15..=17 if source.is_some() => source,
            _ => Some(self.data_param(ty)),
        }
    }

    /// A value of the type `ty`, by preference a recent one.
    pub fn earlier_or_new(&mut self, ty: &Type) -> Value {
        let graph = self.builder.graph();
        let alike: Vec<_> = graph.values().filter(|&value| graph.ty(value) == ty).collect();
        let back = self.choices.pick(&[1, 2, 2, 3, 3, 4, 5, 6]);
        match alike.len().checked_sub(back) {
            Some(position) => alike[position],
            None => self.data_param(ty.clone()),
        }
    }

    /// A constant that a rewrite may look for.
    pub fn telling_constant(&mut self, ty: &Type) -> Value {
        let value = match self.choices.below(18) {
            0..=9 => self.choices.pick(&[0.0, 0.0, 1.0, 1.0, 1.0, -1.0, 2.0, 2.0, 0.5]),
            10..=13 => {
                self.choices.pick(&[-0.0, 3.0, 4.0, 8.0, -2.0, -0.5, 10.0, 0.1, 1.0 / 3.0, 255.0])
            }
            14 => self.choices.pick(&[f64::INFINITY, f64::NEG_INFINITY, 5.0, 6.0, 7.0, 1e-5]),
            15..=16 => self.choices.pick(&[1e-6, 1e-8, 1e-12, 0.999999, 1.000001, 1e4, -1e9, 1e30]),
            _ if ty.dtype.is_float() => self.choices.pick(&[f64::NAN, 100.0, 0.25, 1.5, 16.0]),
            _ => {
                let value = edge(ty.dtype, self.choices);
                return self.constant(value, ty.clone());
            }
        };
        self.constant(moderate(Scalar::Float(value), ty.dtype), ty.clone())
    }

    /// What the last `depth` primitives that gave `x` make of operands that are in part the same.
    pub fn twin(&mut self, x: Value, depth: usize) -> Option<Value> {
        let def = self.builder.graph().def(x).filter(|def| def.results.len() == 1).cloned();
        let def = match def {
            Some(def) if def.op.is_generator() && self.choices.one_in(3) => {
                let near = self.tweaked(&def.op, &[]);
                return self.push(near, &[]);
            }
            Some(def) if def.op.is_generator() => return Some(self.telling_constant(&self.ty(x))),
            Some(def) if depth > 0 && !def.op.has_checks() && !def.operands.is_empty() => def,
            _ => return Some(self.data_param(self.ty(x))),
        };
        if !def.op.is_elementwise() && self.choices.one_in(3) {
            return self.like_op(&def.op, def.operands[0]);
        }
        let mut operands = def.operands.clone();
        let has_index = matches!(def.op, Op::Gather(_) | Op::ScatterAdd(_));
        let certain = if has_index { 0 } else { self.choices.below(operands.len()) };
        for (position, operand) in operands.iter_mut().enumerate() {
            if position == certain || (!has_index && self.choices.one_in(3)) {
                let depth = if self.choices.one_in(3) { depth - 1 } else { 0 };
                *operand = self.twin(*operand, depth)?;
            }
        }
        if !has_index && operands.len() == 2 && self.choices.one_in(4) {
            operands.reverse();
        }
        self.push(def.op, &operands)
    }

    /// A `select` whose arms are often what its condition compares, as in a hand-written `max` or `abs`.
    fn select_by_comparison(&mut self, x: Value) -> Option<Value> {
        let condition = match self.ty(x).dtype {
            DType::Bool => x,
            _ if self.choices.one_in(3) => self.earlier_or_new(&self.ty(x).with_dtype(DType::Bool)),
            _ => {
                let comparison = Op::Compare(self.choices.pick(CompareOp::ALL));
                self.like_op(&comparison, x)?
            }
        };
        let mut arms = match self.builder.graph().def(condition) {
            Some(def) if matches!(def.op, Op::Compare(_)) => [def.operands[0], def.operands[1]],
            _ if condition != x => [x, x],
            _ => [self.data_param(self.ty(x).with_dtype(DType::F32)); 2],
        };
        self.choices.shuffle(&mut arms);
        match self.choices.below(6) {
            0..=1 if arms[0] != arms[1] => {}
            2 => arms[1] = self.push(Op::Unary(UnaryOp::Neg), &arms[..1])?,
            3 => arms = [(); 2].map(|()| self.telling_constant(&self.ty(arms[0]))),
            _ => arms[1] = self.partner(arms[0])?,
        }
        self.choices.shuffle(&mut arms);
        self.push(Op::Select, &[condition, arms[0], arms[1]])
    }

    /// A slice that may start anywhere in a static dim, and often is in the dim of the one before.
    fn any_slice(&mut self, x: Value) -> Option<Value> {
        let dim =
            match self.builder.graph().def(x).map(|def| &def.op) {
                Some(
                    &(Op::Slice { dim, .. } | Op::Concat(dim) | Op::Flip(dim) | Op::Cumsum(dim)),
                ) if !self.choices.one_in(3) => dim,
                _ => self.dim(x)?,
            };
        let Some(size @ 1..) = self.ty(x).shape[dim].as_const() else { return self.slice(x) };
        let start = self.choices.between(0, size - 1).min(self.choices.between(0, size - 1));
        let step = self.choices.pick(&[1, 1, 1, 2, 2, 3]);
        let most = (size - start + step - 1) / step;
        let len = if self.choices.one_in(2) { most } else { self.choices.between(1, most) };
        self.push(Op::Slice { dim, start: start.into(), len: len.into(), step }, &[x])
    }
}

/// The primitive that undoes `op`, or nearly so, which tempts a rewrite to cancel the two.
fn inverse(op: &Op) -> Option<Op> {
    use BinaryOp::{Add, Div, Max, Min, Mul, Quot, Shl, Shr, Sub};
    use UnaryOp::{Exp, Expm1, Log, Log1p};
    let binary = [(Add, Sub), (Mul, Div), (Quot, Mul), (Shl, Shr), (Max, Min)];
    let unary = [(Exp, Log), (Expm1, Log1p)];
    let pairs = (binary.into_iter().map(|(a, b)| (Op::Binary(a), Op::Binary(b))))
        .chain(unary.into_iter().map(|(a, b)| (Op::Unary(a), Op::Unary(b))))
        .chain([(Op::Gather(0), Op::ScatterAdd(0))]);
    let mut both_ways = pairs.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]);
    both_ways.find(|(own, _)| own.name() == op.name()).map(|(_, inverse)| inverse)
}

/// Whether `op` can take a first operand of `dtype`.
pub(super) fn accepts(op: &Op, dtype: DType) -> bool {
    match op {
        Op::Unary(function) => function.accepts(dtype),
        Op::Binary(function) => function.accepts(dtype),
        Op::Reduce(reduction, _) => reduction.combiner().accepts(dtype),
        Op::Cumsum(_) | Op::Matmul | Op::ScatterAdd(_) => dtype != DType::Bool,
        _ => true,
    }
}
