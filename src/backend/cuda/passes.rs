//! The passes that only a GPU needs.

use cranegrad_ir::passes::{Pass, rewrite, rewrite_all};
use cranegrad_ir::{
    BinaryOp, Builder, CompareOp, Composite, ConvolutionResult, DType, Graph, MAX_RANK, Op,
    ReduceOp, ScatterOp, Size, Type, TypeError, Value,
};

use crate::lower::thresholds::GpuTuning;

type Result<T = Value> = std::result::Result<T, TypeError>;

const MAX_PARTS: i64 = 128;
/// How many parts a matmul has if its K dimension is dynamic.
const DYNAMIC_PARTS: i64 = 16;

/// Has each scatter combine in at least 32 bits, as atomics do, or if no two updates can meet, not be one. No
/// result changes.
pub(crate) struct FitScatters;

impl Pass for FitScatters {
    fn name(&self) -> &'static str {
        "fit-scatters"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        rewrite(graph, |b, inst, operands| {
            if let (&Op::Scatter(op, dim), &[base, index, updates]) = (&inst.op, operands) {
                let fit = if op == ScatterOp::Set { by_last_updates } else { atomic_maximum };
                return fit(b, dim, [base, index, updates]);
            }
            let (&Op::ScatterAdd(dim), &[base, index, updates]) = (&inst.op, operands) else {
                return b.push(inst.op.clone(), operands);
            };
            let ty = b.ty(base).clone();
            let is_constant = graph.def(inst.operands[0]).is_some_and(|def| def.op.is_generator());
            // With no elements to choose among, nothing would check the index.
            let has_elements = ty.shape[dim].as_const().is_some_and(|len| len > 0);
            if is_constant && has_elements && b.ty(updates).shape[dim] == 1 {
                return choose(b, dim, [base, index, updates]);
            }
            let dtype = if ty.dtype.bytes() < 4 { DType::I32 } else { ty.dtype };
            let wide = [b.convert(base, dtype)?, index, b.convert(updates, dtype)?];
            let sums = b.push(inst.op.clone(), &wide)?;
            b.convert(sums, ty.dtype)
        })
    }
}

/// An overwriting scatter, as a gather of the updates that stay. Stores would race.
fn by_last_updates(b: &mut Builder, dim: usize, [base, index, updates]: [Value; 3]) -> Result {
    let last = b.last_updates(dim, &b.ty(base).shape[dim].clone(), index)?;
    let one = b.full_like(1.0, last)?;
    let from = b.binary(BinaryOp::Add, last, one)?;
    // An element with no update reads a zero, since there may be no update at all.
    let zero = b.full(0.0, b.ty(updates).with_size(dim, 1))?;
    let padded = b.push(Op::Concat(dim), &[zero, updates])?;
    let (gathered, is_kept) =
        (b.push(Op::Gather(dim), &[padded, from])?, b.compare(CompareOp::Lt, from, one)?);
    b.select(is_kept, base, gathered)
}

/// A scatter of maxima that integer atomics can do: in at least 32 bits, and with only positive NaNs.
fn atomic_maximum(b: &mut Builder, dim: usize, [base, index, updates]: [Value; 3]) -> Result {
    let own = b.ty(base).dtype;
    let mut fitted = |x: Value| {
        let x = b.convert(x, Composite::sort_key(own))?;
        if !own.is_float() {
            return Ok(x);
        }
        let (is_nan, nan) = (b.compare(CompareOp::Ne, x, x)?, b.full_like(f64::NAN, x)?);
        b.select(is_nan, nan, x)
    };
    let operands = [fitted(base)?, index, fitted(updates)?];
    let maxima = b.push(Op::Scatter(ScatterOp::Max, dim), &operands)?;
    b.convert(maxima, own)
}

/// A scatter of one update to each row, as elementwise work. The gradient of a cross-entropy then fuses, and
/// needs no buffer of zeros.
fn choose(b: &mut Builder, dim: usize, [base, index, updates]: [Value; 3]) -> Result {
    let shape = b.ty(base).shape.clone();
    let lined_up: Vec<_> = (0..shape.len())
        .map(|own| if own == dim { shape[dim].clone() } else { 1.into() })
        .collect();
    let (iota, broadcast) = (b.push(Op::Iota(shape[dim].clone()), &[])?, Op::Broadcast(shape));
    let positions = b.reshape(iota, &lined_up)?;
    let positions = b.push(broadcast.clone(), &[positions])?;
    let checked = b.push(Op::Gather(dim), &[positions, index])?;
    let [chosen, updates] = [checked, updates].map(|x| b.push(broadcast.clone(), &[x]));
    let (is_chosen, sums) =
        (b.compare(CompareOp::Eq, positions, chosen?)?, b.binary(BinaryOp::Add, base, updates?)?);
    b.select(is_chosen, sums, base)
}

/// Splits the K dimension of a matmul or a convolution whose result has too few tiles to fill a GPU, as a
/// weight's gradient may. That regroups its sums.
pub(crate) struct SplitMatmuls(pub GpuTuning);

impl Pass for SplitMatmuls {
    fn name(&self) -> &'static str {
        "split-matmuls"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        rewrite_all(graph, |b, inst, operands| {
            let Some(contraction) = Contraction::of(&inst.op, operands, b) else {
                return b.push_all(inst.op.clone(), operands);
            };
            let wanted = self.wanted_parts(&contraction, graph.ty(inst.result()));
            let len = contraction.len(b).as_const();
            let most = wanted.min(len.unwrap_or(DYNAMIC_PARTS));
            // A number that leaves nothing over spares a second matmul.
            let divides = |parts: &i64| len.is_some_and(|len| len % parts == 0);
            let parts = (most / 2 + 1..=most).rfind(divides).unwrap_or(most);
            match inst.op.as_composite() {
                _ if parts > 2 => Ok([contraction.split(b, parts)?].into()),
                // With too few channels or examples to deal out, the windows are stored and then split.
                Some(composite) if most < wanted && wanted > 2 => {
                    let body = composite.body(&[b.ty(operands[0]), b.ty(operands[1])])?;
                    Ok(b.inline(&self.run(&body)?, operands)?.into())
                }
                _ => b.push_all(inst.op.clone(), operands),
            }
        })
    }
}

impl SplitMatmuls {
    fn wanted_parts(&self, contraction: &Contraction, result: &Type) -> i64 {
        let GpuTuning { busy_matmul, min_part_k, .. } = self.0;
        let (rows, columns) = result.shape[contraction.batch..].split_at(1);
        let is_thin = rows[0] == 1 || columns.iter().all(|size| *size == 1);
        let has_tiles = result.dtype.is_float() && !is_thin && result.rank() < MAX_RANK;
        let most = contraction.k.as_const().map_or(DYNAMIC_PARTS, |k| k / min_part_k);
        match result.numel().as_const() {
            Some(elements @ 1..) if has_tiles => (busy_matmul / elements).min(most).min(MAX_PARTS),
            _ => 1,
        }
    }
}

/// An op that sums over a dim of each of its two operands, which have so many leading `batch` dims.
struct Contraction<'a> {
    op: &'a Op,
    /// Each operand, and that dim of it.
    operands: [(Value, usize); 2],
    batch: usize,
    /// How many products each sum has. A convolution's also run over its windows.
    k: Size,
}

impl<'a> Contraction<'a> {
    fn of(op: &'a Op, operands: &[Value], b: &Builder) -> Option<Self> {
        let &[first, second] = operands else { return None };
        let shape = &b.ty(second).shape;
        let (batch, dims) = match op.as_composite() {
            None if *op == Op::Matmul => (shape.len() - 2, [1, 0]),
            Some(Composite::Convolution(own)) => {
                let is_by_examples = own.result == ConvolutionResult::Weight;
                (shape.len() - own.sliding.len() - 2, [usize::from(is_by_examples), 1])
            }
            _ => return None,
        };
        let operands = [(first, batch + dims[0]), (second, batch + dims[1])];
        let k = shape[batch + 2..].iter().chain([&shape[batch + dims[1]]]).product();
        Some(Contraction { op, operands, batch, k })
    }

    fn len(&self, b: &Builder) -> Size {
        b.ty(self.operands[0].0).shape[self.operands[0].1].clone()
    }

    /// The op on so many `parts` of the summed dim as one more batch dim, and the sum of those.
    fn split(&self, b: &mut Builder, parts: i64) -> Result {
        let len = self.len(b);
        let each = len.floor_div(parts);
        let taken = &each * parts;
        let [first, second] = self.operands.map(|(x, dim)| {
            let mut shape = b.ty(x).with_size(dim, &each).shape;
            shape.insert(dim, parts.into());
            let mut order: Vec<_> = (0..shape.len()).collect();
            order[self.batch..=dim].rotate_right(1);
            let x = b.narrow(x, dim, 0.into(), taken.clone())?;
            b.view(x, &[Op::Reshape(shape), Op::Permute(order.into())])
        });
        let partials = b.push(self.op.clone(), &[first?, second?])?;
        let sum = b.reduce(ReduceOp::Sum, partials, &[self.batch])?;
        let mut shape = b.ty(sum).shape.clone();
        shape.remove(self.batch);
        let sum = b.reshape(sum, &shape)?;
        if taken == len {
            return Ok(sum);
        }
        let [first, second] =
            self.operands.map(|(x, dim)| b.narrow(x, dim, taken.clone(), &len - &taken));
        let rest = b.push(self.op.clone(), &[first?, second?])?;
        b.binary(BinaryOp::Add, sum, rest)
    }
}
