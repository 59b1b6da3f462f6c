//! What the generator reaches. Only here can a `match` on [`Op`] be exhaustive.

use std::collections::BTreeSet;

use super::{Choices, Flavour, Options, Program, Template};
use crate::passes::needed_for;
use crate::{BinaryOp, CompareOp, DType, Op, ReduceOp, ScatterOp, UnaryOp};

/// Lists the kinds of primitive. One that is left out does not compile.
macro_rules! kinds {
    ($($kind:ident),*) => {
        const KINDS: &[&str] = &[$(stringify!($kind)),*];

        fn kind(op: &Op) -> &'static str {
            match op {
                $(Op::$kind { .. } => stringify!($kind),)*
                Op::Define(_) => panic!("a generated program is given all its sizes, so that they can shrink"),
            }
        }
    };
}

kinds!(
    Const,
    Size,
    Iota,
    Unary,
    Binary,
    Compare,
    Select,
    Convert,
    Copy,
    Check,
    Detach,
    Barrier,
    Broadcast,
    Reshape,
    Permute,
    Slice,
    Flip,
    PermuteBlocks,
    Concat,
    Reduce,
    Cumsum,
    Argsort,
    Matmul,
    Gather,
    ScatterAdd,
    Scatter,
    Write,
    Update,
    Call
);

#[test]
fn live_code_reaches_every_primitive_dtype_and_rank() {
    let mut reached = BTreeSet::new();
    for (seed, &flavour) in (0..2000).zip(Flavour::ALL.iter().cycle()) {
        let Program { mut graph, sizes, .. } =
            Program::generate(&mut Choices::from_seed(seed), &Options::new(flavour));
        if !graph.has_writes() {
            graph = needed_for(&graph, graph.results()).unwrap();
        }
        let names = graph.insts().iter().flat_map(|inst| [kind(&inst.op), inst.op.name()]);
        reached.extend(names.map(String::from));
        let types = graph.values().map(|value| graph.ty(value));
        reached.extend(types.flat_map(|ty| [ty.dtype.to_string(), format!("rank{}", ty.rank())]));
        reached.extend(sizes.iter().map(|size| format!("symbol{}", size.min(&2))));
    }
    // A `backward` or a `tangent` cannot run, so no program has one.
    let others = "call composite opaque scan rank0 rank1 rank2 rank3 rank4 symbol0 symbol1 symbol2"
        .split(' ');
    let wanted = (KINDS.iter().copied().chain(others))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(ReduceOp::ALL.iter().map(|op| op.name()))
        .chain(ScatterOp::ALL.iter().map(|op| op.name()))
        .chain(DType::ALL.iter().map(|dtype| dtype.name()));
    assert_eq!(wanted.filter(|&name| !reached.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn sizes_fall_on_both_sides_of_every_power_of_two() {
    let mut reached = BTreeSet::new();
    for (seed, budget) in (0..6000).zip([1500, 20_000, 200_000].into_iter().cycle()) {
        let options = Options::new(Flavour::Exact).max_elements(budget).max_steps(2);
        let Template { program: Program { graph, .. }, size_limits, .. } =
            Template::generate(&mut Choices::from_seed(seed), &options);
        let sizes = graph.values().flat_map(|value| &graph.ty(value).shape);
        reached.extend(sizes.filter_map(|size| size.at(&size_limits)));
    }
    let wanted = (1..=17).flat_map(|power| [-1, 0, 1].map(|offset| (1_i64 << power) + offset));
    assert_eq!(wanted.filter(|size| !reached.contains(size)).collect::<Vec<_>>(), []);
}
