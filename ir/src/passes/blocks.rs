//! Taking `permute_blocks` apart, for back ends whose views are all index arithmetic.

use super::simplify::push;
use super::{Pass, RemoveDead, rewrite};
use crate::{Blocks, Builder, Graph, Op, Result, Size, Value};

/// Replaces each `permute_blocks` with the `concat` of its permuted blocks.
///
/// That is fresh storage, so it serves as the copy that `insert-contiguous` may have asked for. If
/// the operand is a `concat` of the same blocks, the two become one.
pub struct JoinBlocks;

impl Pass for JoinBlocks {
    fn name(&self) -> &'static str {
        "join-blocks"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        let joined = rewrite(graph, |b, inst, operands| match (&inst.op, operands) {
            (Op::PermuteBlocks(blocks), &[x]) => join(b, blocks, x),
            (Op::Copy, &[x]) if graph.def(inst.operands[0]).is_some_and(|x| has_blocks(&x.op)) => {
                Ok(x)
            }
            (Op::Update(views), &[base, values]) if has_blocks(&inst.op) => {
                update(b, views, base, values)
            }
            _ => b.push(inst.op.clone(), operands),
        });
        RemoveDead.run(&joined?)
    }
}

impl JoinBlocks {
    /// Whether it would change `graph`.
    #[doc(hidden)]
    pub fn applies_to(&self, graph: &Graph) -> bool {
        graph.insts().iter().any(|inst| has_blocks(&inst.op))
    }
}

fn has_blocks(op: &Op) -> bool {
    match op {
        Op::Update(views) => views.iter().any(has_blocks),
        _ => matches!(op, Op::PermuteBlocks(_)),
    }
}

fn join(b: &mut Builder, blocks: &Blocks, x: Value) -> Result {
    let shape = b.ty(x).shape.clone();
    let (dim, mut start, mut pieces) = (shape.len() - 1, Size::from(0), Vec::new());
    for (number, len) in blocks.lengths().enumerate() {
        let end = &start + &len;
        let mut views = std::iter::once(Op::Slice { dim, start, len, step: 1 })
            .chain(blocks.views_of(number, &shape[..dim]));
        pieces.push(views.try_fold(x, |x, view| push(b, view, &[x]))?);
        start = end;
    }
    let joined = b.push(Op::Concat(dim), &pieces)?;
    b.reshape(joined, &shape)
}

/// An update through permuted blocks is one of their join, which is then permuted back.
fn update(b: &mut Builder, views: &[Op], base: Value, values: Value) -> Result {
    let (outer, rest) = views.split_at(views.iter().position(has_blocks).unwrap_or(views.len()));
    let values = match rest {
        [Op::PermuteBlocks(blocks), inner @ ..] => {
            let window = b.view(base, outer)?;
            let joined = join(b, blocks, window)?;
            let updated = update(b, inner, joined, values)?;
            join(b, &blocks.inverse(), updated)?
        }
        _ => values,
    };
    push(b, Op::Update(outer.into()), &[base, values])
}
