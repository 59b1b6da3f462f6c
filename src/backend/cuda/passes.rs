//! The passes that only a GPU needs.

use cranegrad_ir::passes::{Pass, rewrite};
use cranegrad_ir::{
    BinaryOp, Builder, CompareOp, DType, Graph, MAX_RANK, Op, ReduceOp, Size, TypeError, Value,
};

use crate::lower::thresholds::GpuTuning;

type Result<T = Value> = std::result::Result<T, TypeError>;

const MAX_PARTS: i64 = 128;
/// How many parts a matmul has if the number of its terms is dynamic.
const DYNAMIC_PARTS: i64 = 16;

/// Has each scatter add in at least 32 bits, as atomics do, or if no two updates can meet, not be one. No
/// result changes.
pub(crate) struct FitScatters;

impl Pass for FitScatters {
    fn name(&self) -> &'static str {
        "fit-scatters"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        rewrite(graph, |b, inst, operands| {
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

/// A scatter of one update to each row, as elementwise work. The gradient of a cross-entropy then fuses, and
/// needs no buffer of zeros.
fn choose(b: &mut Builder, dim: usize, [base, index, updates]: [Value; 3]) -> Result {
    let shape = b.ty(base).shape.clone();
    let lined_up: Vec<_> = (0..shape.len())
        .map(|own| if own == dim { shape[dim].clone() } else { 1.into() })
        .collect();
    let (iota, gpu_tuning) = (b.push(Op::Iota(shape[dim].clone()), &[])?, Op::Broadcast(shape));
    let positions = b.reshape(iota, &lined_up)?;
    let positions = b.push(gpu_tuning.clone(), &[positions])?;
    let checked = b.push(Op::Gather(dim), &[positions, index])?;
    let [chosen, updates] = [checked, updates].map(|x| b.push(gpu_tuning.clone(), &[x]));
    let (is_chosen, sums) =
        (b.compare(CompareOp::Eq, positions, chosen?)?, b.binary(BinaryOp::Add, base, updates?)?);
    b.select(is_chosen, sums, base)
}

/// Splits the terms of a matmul whose result has too few tiles to fill a GPU, as a weight's gradient
/// may. That regroups its sums.
pub(crate) struct SplitMatmuls(pub GpuTuning);

impl Pass for SplitMatmuls {
    fn name(&self) -> &'static str {
        "split-products"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        rewrite(graph, |b, inst, operands| match (&inst.op, operands) {
            (Op::Matmul, &[left, right]) if let Some(parts) = self.parts(b, [left, right]) => {
                split(b, [left, right], parts)
            }
            _ => b.push(inst.op.clone(), operands),
        })
    }
}

impl SplitMatmuls {
    fn parts(&self, b: &Builder, operands: [Value; 2]) -> Option<i64> {
        let ([left, right], GpuTuning { busy_matmul, part_terms, .. }) =
            (operands.map(|x| b.ty(x)), self.0);
        let ((terms, rows), columns) = (left.shape.split_last()?, right.shape.last()?);
        let has_tiles = left.dtype.is_float() && *rows.last()? != 1 && *columns != 1;
        let elements = (rows.iter().product::<Size>() * columns).as_const()?;
        let most =
            terms.as_const().map_or(DYNAMIC_PARTS, |terms| (terms / part_terms).min(MAX_PARTS));
        let wanted = busy_matmul.checked_div(elements)?.min(most);
        // A number that leaves no terms over spares a second matmul.
        let divides = |parts: &i64| terms.as_const().is_some_and(|terms| terms % parts == 0);
        let parts = (wanted / 2 + 1..=wanted).rfind(divides).unwrap_or(wanted);
        (has_tiles && left.rank() < MAX_RANK && parts > 2).then_some(parts)
    }
}

fn split(b: &mut Builder, [left, right]: [Value; 2], parts: i64) -> Result {
    let (mut shape, dim) = (b.ty(left).shape.clone(), b.ty(left).rank() - 2);
    let terms = std::mem::replace(&mut shape[dim + 1], b.ty(right).shape[dim + 1].clone());
    let each = terms.floor_div(parts);
    let (taken, sides) = (&each * parts, [(left, dim + 1), (right, dim)]);

    let [rows, columns] = sides.map(|(x, along)| {
        let mut shape = b.ty(x).shape.clone();
        shape[along] = each.clone();
        shape.insert(along, parts.into());
        let x = b.narrow(x, along, 0.into(), taken.clone())?;
        b.reshape(x, &shape)
    });
    let parts_first = Op::Permute((0..dim).chain([dim + 1, dim, dim + 2]).collect());
    let rows = b.push(parts_first, &[rows?])?;
    let matmuls = b.push(Op::Matmul, &[rows, columns?])?;
    let sum = b.push(Op::Reduce(ReduceOp::Sum, [dim].into_iter().collect()), &[matmuls])?;
    let sum = b.reshape(sum, &shape)?;
    if taken == terms {
        return Ok(sum);
    }
    let [rows, columns] =
        sides.map(|(x, along)| b.narrow(x, along, taken.clone(), &terms - &taken));
    let rest = b.push(Op::Matmul, &[rows?, columns?])?;
    b.binary(BinaryOp::Add, sum, rest)
}
