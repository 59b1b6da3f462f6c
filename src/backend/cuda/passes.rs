//! The pass that only a GPU needs.

use cranegrad_ir::passes::{Pass, rewrite};
use cranegrad_ir::{
    BinaryOp, Builder, CompareOp, Composite, DType, Graph, Op, ScatterOp, TypeError, Value,
};

type Result<T = Value> = std::result::Result<T, TypeError>;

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
