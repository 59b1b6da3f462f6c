//! The contiguous copies that authors of custom ops otherwise add by hand.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{Pass, in_scan, rewrite_all};
use crate::strides::{self, Strides};
use crate::{CallKind, Graph, Inst, Need, Op, Size, TypeError, Value};

/// Copies each operand of an opaque call whose strides that call cannot take, and permuted blocks
/// that a matrix product reads, since those have no strides.
///
/// Nothing else minds strides, and whatever is no view lies in row-major order. If the operand is
/// computed element by element, fusion has its producer write the copy, at no cost. Traced calls
/// must have been inlined.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct InsertContiguous {
    /// The strides of the parameters that are not row-major, by position. A stride that is not
    /// known is a symbol that the graph does not use.
    pub params: HashMap<usize, Strides>,
}

impl Pass for InsertContiguous {
    fn name(&self) -> &'static str {
        "insert-contiguous"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        if let Some(call) = graph.insts().iter().find(|inst| inst.op.body().is_some()) {
            let cause = format!("{} is a traced call; inline it first", call.label());
            return Err(TypeError::Malformed(cause));
        }
        let multiplied = multiplied_blocks(graph);
        let (strides, mut copies) = (self.strides(graph, &multiplied), HashMap::new());
        rewrite_all(graph, |b, inst, operands| {
            // A copy serves later calls too, until a write may have made it stale.
            if inst.op == Op::Write {
                copies.clear();
            }
            let mut operands = operands.to_vec();
            for (position, _) in misfits(graph, inst, &strides) {
                operands[position] = match copies.entry(operands[position]) {
                    Entry::Occupied(earlier) => *earlier.get(),
                    Entry::Vacant(first) => *first.insert(b.push(Op::Copy, &[operands[position]])?),
                };
            }
            let results = b.push_all(in_scan(&Self::default(), &inst.op)?, &operands)?;
            match inst.results[..] {
                [x] if multiplied.contains_key(&x) => b.push_all(Op::Copy, &results),
                _ => Ok(results),
            }
        })
    }

    fn explain(&self, graph: &Graph) -> Vec<String> {
        let multiplied = multiplied_blocks(graph);
        let (strides, uses) = (self.strides(graph, &multiplied), graph.use_counts());
        let line = |&(product, position): &(&Inst, usize)| {
            let (name, ty) = (product.label(), graph.ty(product.operands[position]));
            format!(
                "copied operand {position} of {name}: it must be strided, and {ty} is made of permuted blocks"
            )
        };
        let (mut lines, mut copied) =
            (Vec::from_iter(multiplied.values().map(line)), HashSet::new());
        for inst in graph.insts() {
            if inst.op == Op::Write {
                copied.clear();
            }
            let Some(call) = inst.op.as_call() else { continue };
            for (position, need) in misfits(graph, inst, &strides) {
                let x = inst.operands[position];
                if !copied.insert(x) {
                    continue;
                }
                let (name, ty) = (&call.callee.name, graph.ty(x));
                let found = match &strides[x.index()] {
                    Some(strides) => format!("has the strides {:?}", &strides[..]),
                    None => "has no strides".into(),
                };
                let relief = match sole_producer(graph, x, &uses) {
                    Some(producer) => format!("; {} writes the copy itself", producer.label()),
                    None => String::new(),
                };
                lines.push(format!(
                    "copied operand {position} of {name}: it must be {need}, and {ty} {found}{relief}"
                ));
            }
        }
        lines
    }
}

impl InsertContiguous {
    /// The strides of each value, if it has any. Only an opaque call makes them worth finding.
    fn strides(&self, graph: &Graph, copied: &Multiplied) -> Vec<Option<Strides>> {
        if !graph.insts().iter().any(|inst| inst.op.as_call().is_some()) {
            return Vec::new();
        }
        let row_major = |value: Value| Some(strides::row_major(&graph.ty(value).shape));
        let mut all: Vec<_> = graph.values().map(row_major).collect();
        for (position, param) in graph.params().iter().enumerate() {
            if let Some(given) = self.params.get(&position) {
                all[param.index()] =
                    Some(given.clone()).filter(|s| s.len() == graph.ty(*param).rank());
            }
        }
        let stays_view = |inst: &&Inst| inst.op.is_view() && !copied.contains_key(&inst.result());
        for inst in graph.insts().iter().filter(stays_view) {
            let (x, shape) = (inst.operands[0], &graph.ty(inst.operands[0]).shape);
            let of_view = |own: &Strides| strides::of_view(&inst.op, shape, own, &Size::eq);
            all[inst.result().index()] = all[x.index()].as_ref().and_then(of_view);
        }
        all
    }
}

/// For each `permute_blocks` that a product reads, the first such product and the operand's position.
type Multiplied<'g> = IndexMap<Value, (&'g Inst, usize)>;

/// The copy takes the view's place, so that one serves both products of a backward pass. A graph
/// with writes could tell the two apart, but is only ever interpreted.
fn multiplied_blocks(graph: &Graph) -> Multiplied<'_> {
    let (mut found, view) = (IndexMap::new(), |x| graph.def(x).filter(|def| def.op.is_view()));
    let is_functional = !graph.has_writes();
    for product in graph.insts().iter().filter(|inst| is_functional && inst.op == Op::Matmul) {
        for (position, &operand) in product.operands.iter().enumerate() {
            let mut views = std::iter::successors(view(operand), |def| view(def.operands[0]));
            if let Some(blocks) = views.find(|def| matches!(def.op, Op::PermuteBlocks(_))) {
                found.entry(blocks.result()).or_insert((product, position));
            }
        }
    }
    found
}

/// The positions of the operands that `inst` cannot take as they lie, and what it needs of them.
fn misfits(graph: &Graph, inst: &Inst, strides: &[Option<Strides>]) -> Vec<(usize, Need)> {
    let Some(CallKind::Opaque { needs, .. }) = inst.op.as_call().map(|call| &call.kind) else {
        return Vec::new();
    };
    let fits = |x: Value, need| {
        strides[x.index()].as_ref().is_some_and(|strides| {
            need == Need::Strided || strides::is_row_major(&graph.ty(x).shape, strides, &Size::eq)
        })
    };
    needs.iter().copied().enumerate().filter(|&(at, need)| !fits(inst.operands[at], need)).collect()
}

/// The elementwise instruction that `x` is a view of, if nothing else reads its result.
fn sole_producer<'g>(graph: &'g Graph, mut x: Value, uses: &[u32]) -> Option<&'g Inst> {
    loop {
        let def = graph.def(x).filter(|_| uses[x.index()] == 1)?;
        if !def.op.is_view() {
            return def.op.is_elementwise().then_some(def);
        }
        x = def.operands[0];
    }
}
