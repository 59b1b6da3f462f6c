//! The one type rule of each primitive, shared by the builder, the verifier and the tracer.
//!
//! Sizes that must match are compared as expressions. Bounds and element counts may also depend on
//! the symbols' values; those come back as [`Condition`]s, to be checked when the values are known.

use smallvec::smallvec;

use crate::{Call, CallKind, Graph, Result, Results, Sweep, strides};
use crate::{Condition, DType, MAX_ELEMENTS, MAX_RANK, Op, ReduceOp, Size, Type};

/// Why a primitive cannot take its operands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TypeError {
    /// The shapes do not fit.
    #[error("{0}")]
    Shape(String),
    /// The dtypes do not fit.
    #[error("{0}")]
    DType(String),
    /// The operands are too few, too many or not defined, or an attribute is illegal.
    #[error("{0}")]
    Malformed(String),
    /// Storage is shared in a way that gives a write no meaning.
    #[error("{0}")]
    Alias(String),
    /// A graph or a size is too large, or too deeply nested.
    #[error("{0}")]
    Limit(String),
    /// A derivative is needed that does not exist.
    #[error("{op}: {cause}")]
    Derivative {
        /// The operation that lacks it.
        op: String,
        /// Why.
        cause: String,
    },
}

/// What symbols must satisfy, each with the fault to report if they do not.
pub type Conditions = Vec<(Condition, &'static str)>;

/// The outcome of a type rule.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Typing {
    /// The type of each result.
    pub results: Results<Type>,
    /// What the symbols must satisfy.
    pub conditions: Conditions,
}

/// The most terms in a value's number of elements. A product of sums grows exponentially.
const MAX_TERMS: usize = 1024;

macro_rules! ensure {
    ($holds:expr, $kind:ident, $($message:tt)*) => {
        if !$holds {
            return Err($crate::TypeError::$kind(format!($($message)*)));
        }
    };
}

pub(crate) use ensure;

impl Op {
    /// Applies the type rule.
    pub fn infer(&self, operands: &[&Type]) -> Result<Typing> {
        let mut rule = Rule::default();
        let results = match (self, operands) {
            (Op::Call(call), _) => rule.call(call, operands)?,
            (Op::Write, &[target, values]) => same_type(target, values).map(|()| Results::new())?,
            _ => smallvec![rule.result(self, operands)?],
        };
        results.iter().try_for_each(|result| rule.legal(result))?;
        Ok(Typing { results, conditions: rule.conditions })
    }
}

impl Type {
    /// Checks the limits on rank and elements, and that no size is certain to be negative.
    pub fn validate(&self) -> Result<()> {
        Rule::default().legal(self)
    }
}

/// Gathers the conditions of one instruction.
#[derive(Default)]
pub(crate) struct Rule {
    conditions: Conditions,
}

impl Rule {
    pub fn require(&mut self, condition: Condition, fault: &'static str) -> Result<()> {
        let (Condition::Equal(a, b) | Condition::Unequal(a, b) | Condition::AtMost(a, b)) =
            &condition;
        ensure!(!a.is_undefined() && !b.is_undefined(), Shape, "{fault}: a size has overflowed");
        match condition.decide() {
            Some(holds) => ensure!(holds, Shape, "{fault}: {condition} is false"),
            None => self.conditions.push((condition, fault)),
        }
        Ok(())
    }

    pub fn legal(&mut self, ty: &Type) -> Result<()> {
        ensure!(ty.rank() <= MAX_RANK, Shape, "{} dims exceed the limit of {MAX_RANK}", ty.rank());
        let mut extent = 1_i64;
        for size in &ty.shape {
            ensure!(!size.is_undefined(), Shape, "a size of {ty} has overflowed");
            size.check_limits()?;
            if !size.is_nonnegative() {
                self.require(Condition::AtMost(0.into(), size.clone()), "a size is negative")?;
            }
            let coefficients = size.terms().iter().map(|term| term.coefficient());
            let largest = coefficients.chain([size.constant()]).map(i64::saturating_abs).max();
            extent = extent.saturating_mul(largest.unwrap_or(1).max(1));
        }
        ensure!(extent <= MAX_ELEMENTS, Shape, "{ty} exceeds the limit of 2^48 elements");
        let terms = ty.shape.iter().map(|size| size.term_count().max(1));
        let terms = terms.fold(1, usize::saturating_mul);
        ensure!(terms <= MAX_TERMS, Shape, "the number of elements of {ty} has too many terms");
        Ok(())
    }

    fn call(&mut self, call: &Call, operands: &[&Type]) -> Result<Results<Type>> {
        call.callee.sizes.iter().try_for_each(in_range)?;
        let conditions = call.region().into_iter().flat_map(Graph::conditions_on_entry);
        self.conditions.extend(conditions.map(|c| (c, "the sizes do not fit the body")));
        let count = operands.len();
        match &call.kind {
            CallKind::Composite(composite) => composite.results(self, operands),
            CallKind::Scan(scan) => {
                self.legal(&Type::new(DType::I64, [&scan.length]))?;
                scan.results(operands)
            }
            CallKind::Traced { body, outputs, saved } => {
                let fits = body.types(body.params()) == operands;
                ensure!(fits, Malformed, "the operands do not fit the body");
                let results = body.results().len();
                ensure!(*outputs <= results, Malformed, "{outputs} outputs of {results} results");
                let exist = saved.iter().all(|&position| position < count + results);
                ensure!(exist, Malformed, "{saved:?} are not all operands or results");
                Ok(body.results().iter().map(|&result| body.ty(result).clone()).collect())
            }
            CallKind::Opaque { results, needs, .. } => {
                let given = needs.len();
                ensure!(given == count, Malformed, "{given} needs for {count} operands");
                Ok(results[..].into())
            }
            CallKind::Derivative { sweep, wrt, results } => {
                let fits = *sweep == Sweep::Tangent || wrt.len() == results.len();
                ensure!(fits, Malformed, "{wrt:?} need a gradient each");
                Ok(results[..].into())
            }
        }
    }

    pub fn result(&mut self, op: &Op, operands: &[&Type]) -> Result<Type> {
        Ok(match (op, operands) {
            (Op::Const(value, ty), []) => {
                ensure!(value.convert(ty.dtype) == *value, DType, "{value} is no {}", ty.dtype);
                ty.clone()
            }
            (Op::Size(size), []) => in_range(size).map(|()| Type::scalar(DType::I64))?,
            (Op::Iota(len), []) => Type::new(DType::I64, [len]),

            (Op::Unary(function), &[x]) => accepted(op, x, function.accepts(x.dtype))?,
            (Op::Binary(function), &[a, b]) => {
                same_type(a, b)?;
                accepted(op, a, function.accepts(a.dtype))?
            }
            (Op::Compare(_), &[a, b]) => {
                same_type(a, b)?;
                a.with_dtype(DType::Bool)
            }
            (Op::Select, &[condition, a, b]) => {
                same_type(a, b)?;
                same_type(condition, &a.with_dtype(DType::Bool))?;
                a.clone()
            }
            (Op::Convert(dtype), &[x]) => x.with_dtype(*dtype),
            (Op::Copy | Op::Detach | Op::Barrier, &[x]) => x.clone(),
            (Op::Check(_), &[x]) => accepted(op, x, x.dtype == DType::Bool)?,
            (Op::Check(_), &[x, shown]) => {
                same_type(x, &shown.with_dtype(DType::Bool))?;
                x.clone()
            }

            (Op::Broadcast(shape), &[x]) => {
                let mut pairs = x.shape.iter().rev().zip(shape.iter().rev());
                let fits =
                    x.rank() <= shape.len() && pairs.all(|(from, to)| from == to || *from == 1);
                ensure!(fits, Shape, "{x} does not broadcast to {:?}", &shape[..]);
                Type::new(x.dtype, shape)
            }
            (Op::Reshape(shape), &[x]) => {
                let result = Type::new(x.dtype, shape);
                self.legal(&result)?;
                let same_count = Condition::Equal(x.numel(), result.numel());
                self.require(same_count, "the number of elements would change")?;
                result
            }
            (Op::Permute(dims), &[x]) => {
                let complete = dims.len() == x.rank() && (0..x.rank()).all(|d| dims.contains(&d));
                ensure!(complete, Shape, "{dims:?} is no permutation of the dims of {x}");
                Type::new(x.dtype, dims.iter().map(|&dim| &x.shape[dim]))
            }
            (Op::Slice { dim, start, len, step }, &[x]) => {
                ensure!((1..=MAX_ELEMENTS).contains(step), Malformed, "the step {step} is illegal");
                in_range(start)?;
                let end = start + ((len - 1) * *step + 1).at_least(0);
                let end = if *step == 1 { start + len } else { end };
                let outside = "the slice is out of range";
                self.require(Condition::AtMost(0.into(), start.clone()), outside)?;
                self.require(Condition::AtMost(end, size(x, *dim)?.clone()), outside)?;
                x.with_size(*dim, len)
            }
            (Op::Flip(dim), &[x]) => size(x, *dim).map(|_| x.clone())?,
            (Op::PermuteBlocks(blocks), &[x]) => {
                let (last, permute) = (x.rank().max(1) - 1, Op::Permute(blocks.order.clone()));
                ensure!(!blocks.shapes.is_empty(), Malformed, "there are no blocks");
                for block in blocks.shapes.iter().map(|shape| Type::new(x.dtype, shape)) {
                    self.legal(&Type::new(x.dtype, x.shape[..last].iter().chain(&block.shape)))?;
                    self.result(&permute, &[&block])?;
                }
                let total: Size = blocks.lengths().sum();
                let fill = Condition::Equal(size(x, last)?.clone(), total.clone());
                self.require(fill, "the blocks do not fill the last dim")?;
                self.legal(&x.with_size(last, total)).map(|()| x.clone())?
            }

            (Op::Concat(dim), &[first, ..]) => {
                let lengths = operands.iter().map(|piece| {
                    same_dtype(first, piece)?;
                    same_shape_except(first, piece, *dim)?;
                    Ok(&piece.shape[*dim])
                });
                let total: Size = lengths.sum::<Result<_>>()?;
                first.with_size(*dim, total)
            }
            (Op::Reduce(reduction, dims), &[x]) => {
                ensure!(dims.is_sorted_by(|a, b| a < b), Malformed, "{dims:?} do not increase");
                let result = accepted(op, x, reduction.combiner().accepts(x.dtype))?;
                dims.iter()
                    .try_fold(result, |ty, &dim| size(x, dim).map(|_| ty.with_size(dim, 1)))?
            }
            (Op::Cumsum(dim), &[x]) => {
                size(x, *dim)?;
                summable(op, x)?
            }
            (Op::Argsort(dim), &[x]) => size(x, *dim).map(|_| x.with_dtype(DType::I64))?,
            (Op::Matmul, &[a, b]) => {
                same_dtype(a, b)?;
                let ([batch @ .., _, k], [b_batch @ .., b_k, n]) = (&a.shape[..], &b.shape[..])
                else {
                    return Err(TypeError::Shape(format!("{a} and {b} are not both matrices")));
                };
                ensure!(batch == b_batch, Shape, "the batch dims of {a} and {b} differ");
                ensure!(k == b_k, Shape, "the inner sizes {k} and {b_k} differ");
                summable(op, a)?.with_size(a.rank() - 1, n)
            }
            (Op::Gather(dim), &[source, index]) => indexed(source, index, *dim)?,
            (Op::ScatterAdd(dim), &[base, index, updates]) => {
                same_type(&indexed(base, index, *dim)?, updates)?;
                summable(op, base)?
            }
            (Op::Scatter(_, dim), &[base, index, updates]) => {
                same_type(&indexed(base, index, *dim)?, updates)?;
                base.clone()
            }
            (Op::Define(_), &[x]) => same_type(x, &Type::scalar(DType::I64)).map(|()| x.clone())?,
            (Op::Update(views), &[base, values]) => {
                let window = views.iter().try_fold(base.clone(), |ty, view| {
                    ensure!(view.is_view(), Malformed, "{} is no view", view.name());
                    let ty = self.result(view, &[&ty])?;
                    self.legal(&ty).map(|()| ty)
                })?;
                same_type(&window, values)?;
                let repeats = strides::may_repeat(&base.shape, views);
                ensure!(!repeats, Alias, "several of the elements to write are one in memory");
                base.clone()
            }
            _ => {
                let (name, count) = (op.name(), operands.len());
                return Err(TypeError::Malformed(format!("{name} cannot take {count} operands")));
            }
        })
    }
}

fn accepted(op: &Op, ty: &Type, accepts: bool) -> Result<Type> {
    ensure!(accepts, DType, "{} is not defined on the dtype {}", op.name(), ty.dtype);
    Ok(ty.clone())
}

fn summable(op: &Op, ty: &Type) -> Result<Type> {
    accepted(op, ty, ReduceOp::Sum.combiner().accepts(ty.dtype))
}

fn size(ty: &Type, dim: usize) -> Result<&Size> {
    ty.shape.get(dim).ok_or_else(|| TypeError::Shape(format!("{ty} has no dim {dim}")))
}

fn in_range(size: &Size) -> Result<()> {
    ensure!(size.magnitude().is_some(), Shape, "the size {size} has overflowed");
    size.check_limits()
}

fn same_dtype(a: &Type, b: &Type) -> Result<()> {
    ensure!(a.dtype == b.dtype, DType, "the dtypes {} and {} differ", a.dtype, b.dtype);
    Ok(())
}

fn same_type(a: &Type, b: &Type) -> Result<()> {
    same_dtype(a, b)?;
    ensure!(a.shape == b.shape, Shape, "the shapes of {a} and {b} differ");
    Ok(())
}

fn same_shape_except(a: &Type, b: &Type, dim: usize) -> Result<()> {
    size(a, dim)?;
    let alike = a.with_size(dim, size(b, dim)?).shape == b.shape;
    ensure!(alike, Shape, "{a} and {b} differ outside dim {dim}");
    Ok(())
}

/// The type of the elements of `source` that `index` picks along `dim`.
fn indexed(source: &Type, index: &Type, dim: usize) -> Result<Type> {
    ensure!(index.dtype == DType::I64, DType, "an index must be i64, not {}", index.dtype);
    same_shape_except(source, index, dim)?;
    Ok(index.with_dtype(source.dtype))
}
