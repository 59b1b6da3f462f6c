//! The reference interpreter: the definition of what each primitive means.
//!
//! It is written to be read, not to be fast, and shares no code with the back ends. Float
//! arithmetic, whole sums and products included, is done in `f64` and rounded once.

mod element;
mod literal;

pub(crate) use element::elementwise;
pub use literal::Literal;

use crate::{BinaryOp, Graph, Inst, Op, ReduceOp, Scalar, Size, Type};

/// Why a graph could not be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InterpretError {
    /// The inputs or the sizes do not fit the graph.
    #[error("{0}")]
    Inputs(String),
    /// An index read from data is out of range.
    #[error("{op}: index {index} is out of range for size {size}")]
    Index {
        /// The [`Inst::label`] of the gather or scatter.
        op: String,
        /// The index.
        index: i64,
        /// The size of the dim that it indexes.
        size: usize,
    },
    /// A value with this many elements could not be allocated.
    #[error("out of memory for a value of {0} elements")]
    OutOfMemory(usize),
}

type Result<T> = std::result::Result<T, InterpretError>;

/// Evaluates `graph`. Each symbol takes its value from a parameter's dim that is just that symbol.
pub fn interpret(graph: &Graph, inputs: &[Literal]) -> Result<Vec<Literal>> {
    check_count(graph, inputs)?;
    let mut sizes = vec![None; graph.symbol_count()];
    for (&param, input) in graph.params().iter().zip(inputs) {
        for (size, &actual) in graph.ty(param).shape.iter().zip(input.dims()) {
            size.as_var().inspect(|symbol| sizes[symbol.0 as usize] = Some(actual as i64));
        }
    }
    let mut unbound = None;
    graph.for_each_symbol(|symbol| {
        if sizes[symbol.0 as usize].is_none() {
            unbound = Some(symbol);
        }
    });
    if let Some(symbol) = unbound {
        return Err(InterpretError::Inputs(format!("no parameter gives the value of {symbol}")));
    }
    let sizes: Vec<_> = sizes.into_iter().map(Option::unwrap_or_default).collect();
    interpret_with_sizes(graph, inputs, &sizes)
}

/// Evaluates `graph`, where symbol `n` is `sizes[n]`.
pub fn interpret_with_sizes(
    graph: &Graph,
    inputs: &[Literal],
    sizes: &[i64],
) -> Result<Vec<Literal>> {
    let refuse = |cause| Err(InterpretError::Inputs(cause));
    check_count(graph, inputs)?;
    if sizes.iter().any(|&size| size < 0) {
        return refuse(format!("the sizes {sizes:?} include a negative one"));
    }
    let interpreter = Interpreter { sizes };
    for (&param, input) in graph.params().iter().zip(inputs) {
        let ty = graph.ty(param);
        if ty.dtype != input.dtype() || interpreter.dims(ty)? != input.dims() {
            return refuse(format!("{}{:?} is no {ty}", input.dtype(), input.dims()));
        }
    }
    if let Some(broken) = graph.conditions().iter().find(|condition| !condition.holds(sizes)) {
        return refuse(format!("the sizes {sizes:?} break the condition {broken}"));
    }
    let apply = |inst: &Inst, operands: &[Literal]| {
        interpreter.apply(inst, operands, graph.ty(inst.result))
    };
    graph.replay(inputs.iter().cloned(), apply)
}

fn check_count(graph: &Graph, inputs: &[Literal]) -> Result<()> {
    let (given, wanted) = (inputs.len(), graph.params().len());
    let miscount = || InterpretError::Inputs(format!("{given} inputs for {wanted} parameters"));
    if given == wanted { Ok(()) } else { Err(miscount()) }
}

struct Interpreter<'a> {
    sizes: &'a [i64],
}

impl Interpreter<'_> {
    fn illegal(&self, what: &dyn std::fmt::Display) -> InterpretError {
        InterpretError::Inputs(format!("{what} is illegal for the sizes {:?}", self.sizes))
    }

    fn size(&self, size: &Size) -> Result<i64> {
        size.at(self.sizes).ok_or_else(|| self.illegal(size))
    }

    fn dims(&self, ty: &Type) -> Result<Vec<usize>> {
        Ok(ty.dims_at(self.sizes).ok_or_else(|| self.illegal(ty))?.to_vec())
    }

    fn apply(&self, inst: &Inst, operands: &[Literal], ty: &Type) -> Result<Literal> {
        let (dtype, dims) = (ty.dtype, &self.dims(ty)?[..]);
        // Defines the result by its element at each position.
        let each = |element: &dyn Fn(&[usize]) -> Scalar| {
            Literal::from_fn(dtype, dims, |at| Ok(element(at)))
        };
        let add = |a, b| element::binary(BinaryOp::Add, a, b);
        let zero = ReduceOp::Sum.identity(dtype);

        match (&inst.op, operands) {
            (Op::Const(value, _), _) => each(&|_| *value),
            (Op::Size(size), _) => Literal::new(dtype, dims, [Scalar::Int(self.size(size)?)]),
            (Op::Iota(_), _) => each(&|at| Scalar::Int(at[0] as i64)),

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

            (&Op::Concat(dim), pieces) => each(&|at| {
                let (mut piece, mut i) = (0, at[dim]);
                while i >= pieces[piece].dims()[dim] {
                    i -= pieces[piece].dims()[dim];
                    piece += 1;
                }
                pieces[piece].at(&moved(at, dim, i))
            }),
            (Op::Reduce(reduction, reduced), [x]) => {
                let mut totals = each(&|_| reduction.identity(dtype))?.into_accumulator();
                x.for_each(|at, value| {
                    let target = reduced.iter().fold(at.to_vec(), |at, &dim| moved(&at, dim, 0));
                    totals.update(&target, |total| {
                        element::binary(reduction.combiner(), total, value)
                    });
                    Ok(())
                })?;
                totals.finish()
            }
            (&Op::Cumsum(dim), [x]) => {
                let mut sums = x.clone().into_accumulator();
                x.for_each(|at, value| {
                    let before = at[dim].checked_sub(1).map(|i| sums.at(&moved(at, dim, i)));
                    sums.update(at, |_| add(before.unwrap_or(zero), value));
                    Ok(())
                })?;
                sums.finish()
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
                Ok(source.at(&indexed(inst, at, dim, index.at(at), source)?))
            }),
            (&Op::ScatterAdd(dim), [base, index, updates]) => {
                let mut sums = base.clone().into_accumulator();
                updates.for_each(|at, value| {
                    let target = indexed(inst, at, dim, index.at(at), base)?;
                    sums.update(&target, |sum| add(sum, value));
                    Ok(())
                })?;
                sums.finish()
            }
            (op, _) => {
                each(&|at| elementwise(op, &operands.iter().map(|x| x.at(at)).collect::<Vec<_>>()))
            }
        }
    }
}

/// The position `at`, with `coordinate` in `dim`.
fn moved(at: &[usize], dim: usize, coordinate: usize) -> Vec<usize> {
    let mut at = at.to_vec();
    at[dim] = coordinate;
    at
}

/// As [`moved`], for a coordinate that was read from data and must lie within `target`.
fn indexed(
    inst: &Inst,
    at: &[usize],
    dim: usize,
    index: Scalar,
    target: &Literal,
) -> Result<Vec<usize>> {
    let (index, size) = (index.to_i64(), target.dims()[dim]);
    match usize::try_from(index) {
        Ok(coordinate) if coordinate < size => Ok(moved(at, dim, coordinate)),
        _ => Err(InterpretError::Index { op: inst.label().into(), index, size }),
    }
}
