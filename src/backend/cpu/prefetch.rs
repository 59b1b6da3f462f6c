//! What a wide vector loop asks for ahead of time, where the processor would not see it coming.
//!
//! A kernel that passes over each row several times leaves memory idle in all but the first pass,
//! so its longest pass asks for the next row. A vector loop over a row that an index picks asks for the
//! row of a later index.

use indexmap::IndexSet;

use crate::lower::loops::{
    Access, Action, Def, Expr, Index, IndexExt, Kernel, Loop, Memory, Reg, Stmt, Var, VectorLoop,
};

/// The most elements in a row that is prefetched: a longer one would not stay in a core's cache.
const MAX_ROW: i64 = 1 << 15;
/// How many picked rows are on their way at once.
const PICKS_AHEAD: i64 = 16;

/// Adds prefetches to the vector loops of `kernel`.
pub(super) fn add(kernel: &mut Kernel) {
    if let Some(Stmt::Loop(rows)) = kernel.body.last_mut() {
        next_row(&mut rows.body, rows.var);
    }
    later_picks(&mut kernel.body, &mut Vec::new());
}

fn next_row(body: &mut [Stmt], row: Var) {
    // Each vector loop, with the variable of any loop around it.
    let passes = body.iter_mut().filter_map(|stmt| match stmt {
        Stmt::VectorLoop(vector_loop) => Some((vector_loop, None)),
        Stmt::Loop(Loop { var, body, .. }) => match &mut body[..] {
            [Stmt::VectorLoop(vector_loop)] => Some((vector_loop, Some(*var))),
            _ => None,
        },
    });
    let mut passes: Vec<_> =
        passes.filter(|(vector_loop, _)| vector_loop.count() != Some(1)).collect();
    if passes.len() < 2 {
        return;
    }
    let longest = (0..passes.len()).max_by_key(|&pass| passes[pass].0.body.len()).expect("two");
    let (var, end, around) = (passes[longest].0.var, &passes[longest].0.end, passes[longest].1);
    let moves_on = |access: &&Access| {
        let length = access.offset.slope(row).map_or(0, |length| length.nominal());
        matches!(access.memory, Memory::Buffer(_))
            && access.offset.data().is_empty()
            && access.offset.slope(var).is_some_and(|step| step == 1)
            && (1..=MAX_ROW).contains(&length)
    };
    let alike =
        passes.iter().filter(|(own, outer)| (own.var, &own.end, *outer) == (var, end, around));
    let loads = alike.flat_map(|(vector_loop, _)| vector_loop.loads()).filter(moves_on);
    let next = Index::var(row) + 1;
    let ahead: IndexSet<_> =
        loads.map(|own| Access { offset: own.offset.replace(row, &next), ..*own }).collect();
    passes[longest].0.body.extend(ahead.into_iter().map(Action::Prefetch));
}

/// `around` holds the variable and the bounds of each loop that `stmts` are in.
fn later_picks(stmts: &mut [Stmt], around: &mut Vec<(Var, Index, Index)>) {
    for stmt in stmts {
        match stmt {
            Stmt::Loop(Loop { var, start, end, body }) => {
                around.push((*var, start.clone(), end.clone()));
                later_picks(body, around);
                around.pop();
            }
            Stmt::VectorLoop(vector_loop) => {
                vector_loop.body.extend(later_pick(vector_loop, around).into_iter().flatten())
            }
        }
    }
}

/// The prefetches for a vector loop whose one index from data is a plain load that does not vary.
fn later_pick(vector_loop: &VectorLoop, around: &[(Var, Index, Index)]) -> Option<Vec<Action>> {
    let def = |wanted: Reg| vector_loop.defs().find(|(reg, _)| *reg == wanted).map(|(_, def)| def);
    let (checked, index) = vector_loop.defs().find_map(|(reg, def)| match def.expr {
        Expr::Checked { index, .. } => Some((reg, index)),
        _ => None,
    })?;
    let widened = def(index)?;
    let loaded = if let Expr::Convert(narrow) = widened.expr { def(narrow)? } else { widened };
    let Expr::Load(source @ Access { memory: Memory::Buffer(_), .. }) = &loaded.expr else {
        return None;
    };
    if !source.offset.data().is_empty() || source.offset.has(vector_loop.var) {
        return None;
    }

    // The innermost loop with picks enough to look so far ahead, or else the outermost.
    let (mut picks, mut chosen) = (1, None);
    let moving = around.iter().enumerate().filter(|(_, own)| source.offset.has(own.0));
    for (depth, (var, start, end)) in moving.rev() {
        let later = Index::var(*var) + (PICKS_AHEAD + picks - 1) / picks;
        chosen = Some((depth, later.at_most(end - 1)));
        picks = picks.saturating_mul((end - start).nominal().max(1));
        if picks > 8 * PICKS_AHEAD {
            break;
        }
    }
    // The later index exists only if the inner loops cover the same iterations there.
    let (depth, later) = chosen?;
    let var = around[depth].0;
    let bounds = around[depth + 1..].iter().flat_map(|(_, start, end)| [start, end]);
    if bounds.chain([&vector_loop.start, &vector_loop.end]).any(|bound| bound.has(var)) {
        return None;
    }

    let [first, second] = [0, 1].map(|number| Reg(vector_loop.reg_count() as u32 + number));
    let load = Expr::Load(Access { offset: source.offset.replace(var, &later), ..*source });
    let mut actions = vec![Action::Let(first, Def { expr: load, ..*loaded })];
    if loaded != widened {
        actions.push(Action::Let(second, Def { expr: Expr::Convert(first), ..*widened }));
    }
    let pick = Index::var(Var::Data(if loaded == widened { first } else { second }));
    let picked = vector_loop.loads().chain(vector_loop.stores().map(|store| &store.access));
    let picked = picked.filter(|own| {
        own.offset.data()[..] == [checked]
            && own.offset.slope(vector_loop.var).is_some_and(|step| step == 1)
    });
    let ahead = |own: &Access| Access {
        offset: own.offset.replace(var, &later).replace(Var::Data(checked), &pick),
        ..*own
    };
    actions.extend(picked.map(ahead).map(Action::Prefetch));
    Some(actions)
}
