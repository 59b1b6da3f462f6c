//! The primitives that compute one array from others.

use smallvec::SmallVec;

use super::element::{self, elementwise};
use super::{InterpretError, Interpreter, Literal, Result};
use crate::{BinaryOp, DType, Op, ReduceOp, Scalar, ScatterOp, Type};

impl Interpreter {
    /// `op(operands)`, of the type `ty`. An error names `label`.
    pub(super) fn apply(
        &self,
        op: &Op,
        label: &str,
        operands: &[Literal],
        ty: &Type,
    ) -> Result<Literal> {
        let (dtype, dims) = (ty.dtype, &self.dims(ty)?[..]);
        // Defines the result by its element at each position.
        let each = |element: &dyn Fn(&[usize]) -> Scalar| {
            Literal::from_fn(dtype, dims, |at| Ok(element(at)))
        };
        let add = |a, b| element::binary(BinaryOp::Add, a, b);
        let zero = ReduceOp::Sum.identity(dtype);

        match (op, operands) {
            (Op::Const(value, _), _) => each(&|_| *value),
            (Op::Size(size), _) => Literal::new(dtype, dims, [Scalar::Int(self.size(size)?)]),
            (Op::Iota(_), _) => each(&|at| Scalar::Int(at[0] as i64)),

            (Op::Check(fault), [x, shown @ ..]) => {
                let failed = x.elements().iter().position(|&holds| holds == Scalar::Bool(false));
                let Some(at) = failed else { return Ok(x.clone()) };
                let shown = shown.first().map(|shown| shown.elements()[at]);
                Err(InterpretError::failed_check(label, fault, shown))
            }

            (Op::Broadcast(_), [x]) => each(&|at| {
                let trailing = at[at.len() - x.dims().len()..].iter().zip(x.dims());
                x.at(&trailing.map(|(&i, &size)| i % size).collect::<Vec<_>>())
            }),
            (Op::Reshape(_), [x]) => Literal::new(dtype, dims, x.elements().iter().copied()),
            (Op::Permute(order), [x]) => each(&|at| {
                let mut source = at.to_vec();
                order.iter().zip(at).for_each(|(&dim, &i)| source[dim] = i);
                x.at(&source)
            }),
            (&Op::Slice { dim, ref start, step, .. }, [x]) => {
                let (start, step) = (self.size(start)? as usize, step as usize);
                each(&|at| x.at(&moved(at, dim, start + at[dim] * step)))
            }
            (&Op::Flip(dim), [x]) => each(&|at| x.at(&moved(at, dim, dims[dim] - 1 - at[dim]))),
            (Op::PermuteBlocks(blocks), [x]) => {
                let (last, mut sources) = (dims.len() - 1, Vec::new());
                for shape in &blocks.shapes {
                    let (own, start) = (self.dims(&Type::new(DType::I64, shape))?, sources.len());
                    let positions = (start..start + own.iter().product::<usize>())
                        .map(|n| Scalar::Int(n as i64));
                    let positions = Literal::new(DType::I64, &own, positions)?;
                    let permute = Op::Permute(blocks.order.clone());
                    let ty = Type::new(DType::I64, permute.view_shape(shape));
                    sources.extend(self.apply(&permute, label, &[positions], &ty)?.elements());
                }
                each(&|at| x.at(&moved(at, last, Scalar::to_i64(sources[at[last]]) as usize)))
            }

            (&Op::Concat(dim), pieces) => each(&|at| {
                let (mut piece, mut i) = (0, at[dim]);
                while i >= pieces[piece].dims()[dim] {
                    i -= pieces[piece].dims()[dim];
                    piece += 1;
                }
                pieces[piece].at(&moved(at, dim, i))
            }),
            (Op::Reduce(ReduceOp::Sum, reduced), [x]) if dtype == DType::F64 => {
                compensated_sums(x, reduced, each(&|_| zero)?)
            }
            (Op::Reduce(reduction, reduced), [x]) => {
                let combiner = reduction.combiner();
                let mut totals = each(&|_| reduction.identity(dtype))?;
                x.for_each(|at, value| {
                    let target = reduced.iter().fold(at.to_vec(), |at, &dim| moved(&at, dim, 0));
                    totals.update(&target, |total| element::binary(combiner, total, value));
                    Ok(())
                })?;
                totals.rounded()
            }
            (&Op::Cumsum(dim), [x]) => {
                let mut sums = x.clone();
                x.for_each(|at, value| {
                    let before = at[dim].checked_sub(1).map(|i| sums.at(&moved(at, dim, i)));
                    sums.update(at, |_| add(before.unwrap_or(zero), value));
                    Ok(())
                })?;
                sums.rounded()
            }
            (&Op::Argsort(dim), [x]) => {
                let mut positions = each(&|_| zero)?;
                x.for_each(|at, _| {
                    let mut order: Vec<_> = (0..dims[dim]).filter(|_| at[dim] == 0).collect();
                    order.sort_by(|&i, &j| {
                        element::rank(x.at(&moved(at, dim, i)), x.at(&moved(at, dim, j)))
                    });
                    for (place, &i) in order.iter().enumerate() {
                        positions.update(&moved(at, dim, place), |_| Scalar::Int(i as i64));
                    }
                    Ok(())
                })?;
                positions.rounded()
            }
            (Op::Matmul, [a, b]) => each(&|at| {
                let (row, column) = (at.len() - 2, at.len() - 1);
                let products = (0..a.dims()[column]).map(|k| {
                    let (a, b) = (a.at(&moved(at, column, k)), b.at(&moved(at, row, k)));
                    element::binary(BinaryOp::Mul, a, b)
                });
                products.fold(zero, add)
            }),
            (&Op::Gather(dim), [source, index]) => Literal::from_fn(dtype, dims, |at| {
                Ok(source.at(&indexed(label, at, dim, index.at(at), source)?))
            }),
            (&Op::ScatterAdd(dim), [base, index, updates]) => {
                let mut sums = base.clone();
                updates.for_each(|at, value| {
                    let target = indexed(label, at, dim, index.at(at), base)?;
                    // As in PyTorch, each update rounds. A back end has no partial sums here either.
                    sums.update(&target, |sum| add(sum, value).convert(dtype.widened()));
                    Ok(())
                })?;
                sums.rounded()
            }
            (&Op::Scatter(op, dim), [base, index, updates]) => {
                let mut result = base.clone();
                updates.for_each(|at, value| {
                    let target = indexed(label, at, dim, index.at(at), base)?;
                    result.update(&target, |old| match op {
                        ScatterOp::Set => value,
                        ScatterOp::Max => elementwise(&Op::Binary(BinaryOp::Max), &[old, value]),
                    });
                    Ok(())
                })?;
                Ok(result)
            }
            (&Op::Define(symbol), [x]) => {
                self.define(label, symbol, x.elements()[0].to_i64()).map(|()| x.clone())
            }
            (op, _) => each(&|at| {
                elementwise(op, &operands.iter().map(|x| x.at(at)).collect::<SmallVec<[_; 3]>>())
            }),
        }
    }
}

/// The position `at`, with `coordinate` in `dim`.
fn moved(at: &[usize], dim: usize, coordinate: usize) -> Vec<usize> {
    let mut at = at.to_vec();
    at[dim] = coordinate;
    at
}

/// The position `at`, with an `index` from data in `dim`. Fails unless that lies within `target`.
fn indexed(
    label: &str,
    at: &[usize],
    dim: usize,
    index: Scalar,
    target: &Literal,
) -> Result<Vec<usize>> {
    let (index, size) = (index.to_i64(), target.dims()[dim]);
    match usize::try_from(index) {
        Ok(coordinate) if coordinate < size => Ok(moved(at, dim, coordinate)),
        _ => Err(InterpretError::Index { op: label.into(), index, size }),
    }
}

/// Adds `x` over the `reduced` dims to `totals`. An `f64` has no wider float to be summed in, so what each
/// addition rounds away is kept apart (Neumaier). Equal terms would otherwise all round one way.
fn compensated_sums(x: &Literal, reduced: &[usize], mut totals: Literal) -> Result<Literal> {
    let mut losses = totals.clone();
    x.for_each(|at, term| {
        let target = reduced.iter().fold(at.to_vec(), |at, &dim| moved(&at, dim, 0));
        let (total, term) = (totals.at(&target).to_f64(), term.to_f64());
        let [large, small] = if total.abs() < term.abs() { [term, total] } else { [total, term] };
        totals.update(&target, |_| Scalar::Float(total + term));
        losses.update(&target, |loss| {
            Scalar::Float(loss.to_f64() + (large - (total + term) + small))
        });
        Ok(())
    })?;
    Literal::from_fn(DType::F64, totals.dims(), |at| {
        let total = totals.at(at).to_f64();
        Ok(Scalar::Float(if total.is_finite() { total + losses.at(at).to_f64() } else { total }))
    })
}
