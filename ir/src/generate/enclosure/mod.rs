//! All that a correct implementation may give for one program and its inputs, whatever those are.
//!
//! This is interval arithmetic. An operation that rounds may be off by a few epsilons of its own
//! result, and the later ones carry that along. So a small result has a small margin, and one that is
//! ill-conditioned has a wide one.
//!
//! | may differ | must not |
//! | --- | --- |
//! | the rounding of arithmetic and of a maths function | a conversion, and whatever else is exact |
//! | the grouping of sums and products, also where another grouping leaves the dtype's range | any other NaN, infinity or overflow |
//! | a result below the smallest normal number | |
//! | the sign of a zero from a reduction | that of any other exact zero |
//! | whether a bad index is noticed, if its instruction gives no result of the graph | any other error |

mod element;
mod sum;

use std::rc::Rc;

use smallvec::SmallVec;

pub(super) use element::Allowed;
use element::Element;
use sum::Total;

use super::Fault;
use crate::interpret::interpret_inst;
use crate::passes::{InlineComposites, Pass};
use crate::{
    BinaryOp, Composite, DType, Graph, Inst, Literal, Op, ReduceOp, Results, Scalar, Scan,
    ScatterOp, Value,
};

/// The elements of a value, in row-major order.
type Array = Rc<[Element]>;

/// What a run may come to.
pub(super) struct Enclosure {
    /// For each element of each result, if the run succeeds.
    pub results: Vec<Vec<Allowed>>,
    pub errors: Vec<PossibleError>,
}

pub(super) struct PossibleError {
    /// A part of its message.
    pub words: String,
    /// Whether no run may succeed in spite of it.
    pub is_certain: bool,
}

impl Enclosure {
    /// That of the functional `graph`.
    pub fn of(graph: &Graph, inputs: &[Literal], sizes: &[i64]) -> Result<Enclosure, Fault> {
        let keeps = &|own: &_, _: &_, _: &_| matches!(own, Composite::Attention { .. });
        let graph = InlineComposites { keeps }.run(graph)?;
        let mut walk = Walk { sizes, errors: Vec::new(), depth: 0 };
        let results = walk.run(&graph, inputs.iter().map(certain).collect())?;
        let results = results.iter().map(|result| result.iter().map(|x| x.allowed).collect());
        Ok(Enclosure { results: results.collect(), errors: walk.errors })
    }
}

fn certain(literal: &Literal) -> Array {
    literal.elements().iter().map(|&value| Allowed::Only(value).into()).collect()
}

struct Walk<'a> {
    sizes: &'a [i64],
    errors: Vec<PossibleError>,
    /// How many scans it is within.
    depth: usize,
}

/// The elements of a value as `[outer, size, inner]`, around one of its dims.
#[derive(Clone, Copy)]
struct Around {
    size: usize,
    inner: usize,
}

impl Around {
    fn new(dims: &[usize], dim: usize) -> Around {
        Around { size: dims[dim], inner: dims[dim + 1..].iter().product() }
    }

    /// The offset in `other` of the element at `offset` here, once it is moved to `position` in the dim.
    fn moved(self, offset: usize, other: Around, position: usize) -> usize {
        (offset / (self.size * self.inner) * other.size + position) * self.inner
            + offset % self.inner
    }
}

impl Walk<'_> {
    fn run(&mut self, graph: &Graph, args: Vec<Array>) -> Result<Vec<Array>, Fault> {
        graph.replay(args, |inst, operands| match (&inst.op, inst.op.as_scan()) {
            (_, Some(scan)) if scan.guard.is_none() => self.scan(scan, operands),
            (op, _) if let Some(own) = op.as_composite() => {
                self.attention(graph, inst, own, operands)
            }
            (Op::Call(_) | Op::Argsort(_), _) => self.all_or_nothing(graph, inst, operands),
            (op, _) if op.is_generator() => self.all_or_nothing(graph, inst, operands),
            _ => Ok([self.primitive(graph, inst, operands)?].into()),
        })
    }

    /// What its body gives. But where a query sees one value that is not finite, the body may show it another
    /// that its own row of the mask hides. A kernel need not.
    fn attention(
        &mut self,
        graph: &Graph,
        inst: &Inst,
        attention: &Composite,
        operands: &[Array],
    ) -> Result<Results<Array>, Fault> {
        let types: Vec<_> = inst.operands.iter().map(|&operand| graph.ty(operand)).collect();
        let output = self.run(&attention.body(&types)?, operands.to_vec())?.remove(0);
        let is_stray =
            |x: &Element| matches!(x.allowed, Allowed::Only(x) if !x.to_f64().is_finite());
        let differs_by_query = types.get(4).is_some_and(|mask| mask.shape[mask.rank() - 2] != 1);
        let may_show = differs_by_query && operands[2].iter().filter(|x| is_stray(x)).count() > 1;
        let allowed = |x: &Element| if may_show && is_stray(x) { Allowed::Any.into() } else { *x };
        Ok([output.iter().map(allowed).collect()].into())
    }

    fn dims(&self, graph: &Graph, value: Value) -> Result<SmallVec<[usize; 4]>, Fault> {
        Ok(graph.ty(value).dims_at(self.sizes).ok_or("the sizes do not suit the graph")?)
    }

    fn primitive(
        &mut self,
        graph: &Graph,
        inst: &Inst,
        operands: &[Array],
    ) -> Result<Array, Fault> {
        let (dtype, dims) = (graph.ty(inst.result()).dtype, self.dims(graph, inst.result())?);
        let (x, x_dims) = (&operands[0], self.dims(graph, inst.operands[0])?);
        let positions = 0..dims.iter().product();
        let sum = Total::new(ReduceOp::Sum, dtype);
        Ok(match inst.op {
            Op::Check(ref fault) => self.check(fault, x),
            Op::Concat(dim) => {
                let rows: usize = dims[..dim].iter().product();
                let row = |row| {
                    operands.iter().flat_map(move |x| &x[row * x.len() / rows..][..x.len() / rows])
                };
                (0..rows).flat_map(row).copied().collect()
            }
            Op::Reduce(reduction, _) => {
                let mut totals = vec![Total::new(reduction, dtype); positions.len()];
                for (offset, &term) in x.iter().enumerate() {
                    totals[reduced_offset(offset, &x_dims, &dims)].push(term);
                }
                totals.iter().map(Total::result).collect()
            }
            Op::Cumsum(dim) => {
                let own = Around::new(&dims, dim);
                let mut totals = vec![sum; x.len() / own.size.max(1)];
                let running = |offset: usize| {
                    let total = &mut totals[own.moved(offset, Around { size: 1, ..own }, 0)];
                    total.push(x[offset]);
                    total.result()
                };
                positions.map(running).collect()
            }
            Op::Matmul => {
                let (m, k, n) =
                    (dims[dims.len() - 2], x_dims[dims.len() - 1], dims[dims.len() - 1]);
                let dot = |offset: usize| {
                    let (row, column, mut total) = (offset / n, offset % n, sum.clone());
                    for i in 0..k {
                        let pair = [x[row * k + i], operands[1][(row / m * k + i) * n + column]];
                        total.push(element::apply(
                            &Op::Binary(BinaryOp::Mul),
                            &pair,
                            dtype.widened(),
                        ));
                    }
                    total.result()
                };
                positions.map(dot).collect()
            }
            Op::Gather(dim) => {
                let sources = self.indexed(graph, inst, dim, &operands[1])?;
                sources.into_iter().map(|at| at.map_or(Allowed::Any.into(), |at| x[at])).collect()
            }
            Op::ScatterAdd(dim) => {
                let targets = self.indexed(graph, inst, dim, &operands[1])?;
                let Some(targets) = targets.into_iter().collect::<Option<Vec<_>>>() else {
                    return Ok(positions.map(|_| Allowed::Any.into()).collect());
                };
                let mut totals = vec![sum; x.len()];
                let updates = targets.into_iter().zip(operands[2].iter());
                x.iter().enumerate().chain(updates).for_each(|(at, &term)| totals[at].push(term));
                totals.iter().map(Total::result).collect()
            }
            Op::Scatter(op, dim) => {
                let mut elements = x.to_vec();
                for (at, &update) in self
                    .indexed(graph, inst, dim, &operands[1])?
                    .into_iter()
                    .zip(operands[2].iter())
                {
                    let Some(at) = at else {
                        return Ok(positions.map(|_| Allowed::Any.into()).collect());
                    };
                    elements[at] = match op {
                        ScatterOp::Set => update,
                        ScatterOp::Max => element::apply(
                            &Op::Binary(BinaryOp::Max),
                            &[elements[at], update],
                            dtype,
                        ),
                    };
                }
                elements.into()
            }
            ref op if op.is_elementwise() => {
                let at = |offset: usize| -> SmallVec<[_; 3]> {
                    operands.iter().map(|x| x[offset]).collect()
                };
                positions.map(|offset| element::apply(op, &at(offset), dtype)).collect()
            }
            _ => self.rearranged(graph, inst, operands)?,
        })
    }

    /// A view or an `update`, which the interpreter applies to the elements' numbers.
    fn rearranged(&self, graph: &Graph, inst: &Inst, operands: &[Array]) -> Result<Array, Fault> {
        let (all, mut numbers, mut numbered) = (operands.concat(), 0.., Vec::new());
        for (&value, operand) in inst.operands.iter().zip(operands) {
            let own = numbers.by_ref().take(operand.len()).map(Scalar::Int);
            numbered.push(Literal::new(DType::I64, &self.dims(graph, value)?, own)?);
        }
        let sources = interpret_inst(graph, inst, numbered, self.sizes)?.remove(0);
        Ok(sources.elements().iter().map(|number| all[number.to_i64() as usize]).collect())
    }

    /// An instruction that has no rule for intervals. It gives anything, unless its operands are certain.
    fn all_or_nothing(
        &self,
        graph: &Graph,
        inst: &Inst,
        operands: &[Array],
    ) -> Result<Results<Array>, Fault> {
        let mut literals = Vec::new();
        for (&value, operand) in inst.operands.iter().zip(operands) {
            let Some(elements) =
                operand.iter().map(|x| x.allowed.only()).collect::<Option<Vec<_>>>()
            else {
                let anything = |&result: &Value| {
                    Ok(vec![Allowed::Any.into(); self.dims(graph, result)?.iter().product()].into())
                };
                return inst.results.iter().map(anything).collect();
            };
            literals.push(Literal::new(
                graph.ty(value).dtype,
                &self.dims(graph, value)?,
                elements,
            )?);
        }
        Ok(interpret_inst(graph, inst, literals, self.sizes)?.iter().map(certain).collect())
    }

    fn scan(&mut self, scan: &Scan, operands: &[Array]) -> Result<Results<Array>, Fault> {
        let length = scan.length.at(self.sizes).ok_or("the sizes do not suit the scan")? as usize;
        let [first, xs, shared] = scan.parts(operands);
        let (mut carries, mut steps) = (first.to_vec(), vec![Vec::new(); length]);
        self.depth += 1;
        for step in 0..length {
            let position = if scan.is_reversed { length - 1 - step } else { step };
            let rows =
                xs.iter().map(|x| x[position * x.len() / length..][..x.len() / length].into());
            let args = carries.into_iter().chain(rows).chain(shared.iter().cloned());
            carries = self.run(&scan.body, args.collect())?;
            steps[position] = carries.split_off(scan.carries);
        }
        self.depth -= 1;
        let stacked = |output: usize| steps.iter().flat_map(|step| step[output].to_vec()).collect();
        let outputs = (0..scan.body.results().len() - scan.carries).map(stacked);
        Ok(carries.into_iter().chain(outputs).collect())
    }

    fn check(&mut self, fault: &str, holds: &Array) -> Array {
        let [yes, no] = [true, false].map(|value| Allowed::Only(Scalar::Bool(value)));
        if holds.iter().any(|x| x.allowed != yes) {
            let words = fault.split("{}").next().unwrap_or_default().into();
            let is_certain = holds.iter().any(|x| x.allowed == no);
            self.errors.push(PossibleError { words, is_certain });
        }
        holds.iter().map(|_| yes.into()).collect()
    }

    /// For each of the indices of a gather or a scatter, the offset that it names in the first operand,
    /// unless it is uncertain or out of range.
    fn indexed(
        &mut self,
        graph: &Graph,
        inst: &Inst,
        dim: usize,
        indices: &Array,
    ) -> Result<Vec<Option<usize>>, Fault> {
        let base = Around::new(&self.dims(graph, inst.operands[0])?, dim);
        let own = Around::new(&self.dims(graph, inst.operands[1])?, dim);
        let offset = |(at, index): (usize, &Element)| {
            let position = usize::try_from(index.allowed.only()?.to_i64()).ok()?;
            (position < base.size).then(|| own.moved(at, base, position))
        };
        let offsets: Vec<_> = indices.iter().enumerate().map(offset).collect();
        if offsets.contains(&None) {
            let mut pairs = offsets.iter().zip(indices.iter());
            let is_bad = pairs.any(|(at, index)| at.is_none() && index.allowed.only().is_some());
            let result = inst.result();
            let is_seen = self.depth == 0
                && graph.results().contains(&result)
                && !self.dims(graph, result)?.contains(&0);
            let words = "is out of range".into();
            self.errors.push(PossibleError { words, is_certain: is_bad && is_seen });
        }
        Ok(offsets)
    }
}

/// Where the element at `offset` among `dims` goes, once they are reduced to `reduced`.
fn reduced_offset(mut offset: usize, dims: &[usize], reduced: &[usize]) -> usize {
    let (mut target, mut stride) = (0, 1);
    for (&size, &kept) in dims.iter().zip(reduced).rev() {
        target += offset % size % kept * stride;
        (offset, stride) = (offset / size, stride * kept);
    }
    target
}
