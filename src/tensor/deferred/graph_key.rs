//! The cache of programs for deferred work.
//!
//! A [`GraphKey`] holds the operations and how they connect. Data and constants are inputs, and
//! sizes are kept beside it, so that a loop finds its program again whatever of those changes.

use std::hash::BuildHasher;
use std::sync::Arc;

use cranegrad_ir::{Builder, DType, Graph, Op, Origin, Size, Symbol, Type, TypeError};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::error::{IrResult, Result};
use crate::program::Program;
use crate::program::scan::Form;
use crate::runtime::activity;
use crate::runtime::cache::Cache;
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Layout};
use crate::tensor::pattern::{Pattern, SymbolValues, sizes_in};

static PROGRAMS: Cache<CachedProgram> = Cache::new(256);

pub(super) struct CachedProgram {
    key: GraphKey,
    pattern: Pattern,
    layouts: Vec<Layout>,
    pub program: Program,
    /// The node that takes each input.
    pub input_positions: Vec<usize>,
}

#[derive(Default, PartialEq)]
struct GraphKey {
    hash: u64,
    device: Device,
    nodes: Vec<KeyNode>,
    results: Vec<usize>,
    /// Present if the nodes are the body of a scan. Its length is then one more symbol.
    scan: Option<Form>,
}

/// One value of a graph. Among the work's numbers, it has its op's sizes and then its own dims.
#[derive(PartialEq, Hash)]
struct KeyNode {
    /// The op with all its sizes set to 0. An input has no op, and a constant broadcasts an input.
    op: Option<Op>,
    operands: SmallVec<[usize; 3]>,
    origin: Option<Origin>,
    dtype: DType,
    rank: usize,
}

/// Builds a [`GraphKey`], and lists the sizes and the inputs that are kept out of it.
#[derive(Default)]
pub(super) struct KeyBuilder {
    key: GraphKey,
    numbers: Vec<i64>,
    inputs: Vec<Array>,
    input_positions: Vec<usize>,
}

impl KeyBuilder {
    pub fn input(&mut self, array: Array) {
        let (dtype, rank) = (array.dtype(), array.dims().len());
        self.numbers.extend(array.dims().iter().map(|&size| size as i64));
        self.take(array);
        let operands = SmallVec::new();
        self.key.nodes.push(KeyNode { op: None, operands, origin: None, dtype, rank });
    }

    /// Makes the nodes the body of such a scan.
    pub fn scanned(mut self, form: Form) -> KeyBuilder {
        self.key.scan = Some(form);
        self
    }

    fn take(&mut self, array: Array) {
        self.inputs.push(array);
        self.input_positions.push(self.key.nodes.len());
    }

    /// Lists `op` of earlier nodes, which gives a value of the type `ty`.
    pub fn step(
        &mut self,
        op: &Op,
        origin: &Option<Origin>,
        operands: impl Iterator<Item = usize>,
        ty: &Type,
    ) -> Result<()> {
        let mut blank = |size: &Size| {
            self.numbers.push(size.constant());
            Size::from(0)
        };
        let op = match op {
            Op::Const(value, _) => {
                let op = Op::Broadcast(ty.shape.iter().map(blank).collect());
                self.take(Array::scalar(*value, ty.dtype)?);
                op
            }
            _ => op.map_sizes(&mut blank),
        };
        self.numbers.extend(ty.shape.iter().map(Size::constant));
        let (operands, origin) = (operands.collect(), origin.clone());
        let (dtype, rank) = (ty.dtype, ty.rank());
        self.key.nodes.push(KeyNode { op: Some(op), operands, origin, dtype, rank });
        Ok(())
    }
}

/// A program, the values of its symbols, and its inputs.
type Prepared = (Arc<CachedProgram>, SymbolValues, Vec<Array>);

/// The program that gives the nodes at `results`, unless it would have to be compiled and
/// `is_worthwhile` refuses.
pub(super) fn program(
    builder: KeyBuilder,
    results: &[usize],
    device: Device,
    is_worthwhile: impl FnOnce() -> bool,
) -> Result<Option<Prepared>> {
    let KeyBuilder { mut key, numbers, inputs, input_positions } = builder;
    (key.results, key.device) = (results.into(), device);
    key.hash = FxBuildHasher.hash_one((&key.nodes, results));
    let serves = |entry: &CachedProgram| {
        let fits = entry.key == key && Layout::misfit(&entry.layouts, &inputs).is_none();
        if fits { entry.pattern.bind(numbers.iter().copied()) } else { None }
    };
    if let Some((entry, sizes)) = PROGRAMS.find(serves) {
        return Ok(Some((entry, sizes, inputs)));
    }
    if !is_worthwhile() {
        return Ok(None);
    }

    let earlier = PROGRAMS.entries().into_iter().max_by_key(|entry| entry.key.likeness(&key));
    let earlier = earlier.filter(|entry| entry.key.likeness(&key) > 0);
    let same_key = earlier.as_ref().filter(|entry| entry.key == key);
    let widened = same_key.map(|entry| entry.pattern.widened(&numbers));
    // A size that was broadcast in one call and not in another can be no symbol.
    let (graph, pattern) = match widened.map(|pattern| (key.graph(&pattern), pattern)) {
        Some((Ok(graph), pattern)) => (graph, pattern),
        _ => (key.graph(&Pattern::exactly(&numbers)).lift()?, Pattern::exactly(&numbers)),
    };
    if let Some(earlier) = earlier {
        let name = key.nodes.last().map_or("", KeyNode::label);
        let change = earlier.change(&key, &numbers, &inputs);
        activity::note_recompile(format!("deferred work ending in `{name}`: {change}"));
    }
    let layouts: Vec<_> = inputs.iter().map(Array::layout).collect();
    let sizes = pattern.bind(numbers).expect("a pattern fits the numbers that it was made for");
    let graph = match key.scan {
        Some(form) => form.around(graph, Symbol(sizes.len() as u32)).lift()?,
        None => graph,
    };
    let program = Program::compile(&graph, &layouts, super::OPTIONS.on(device)?)?;
    let entry = PROGRAMS.insert(CachedProgram { key, pattern, layouts, program, input_positions });
    Ok(Some((entry, sizes, inputs)))
}

impl GraphKey {
    fn graph(&self, pattern: &Pattern) -> Result<Graph, TypeError> {
        let (mut b, mut values, mut sizes) = (Builder::new(), Vec::new(), pattern.sizes());
        for node in &self.nodes {
            let mut next = || sizes.next().expect("a size for each that was listed");
            let op = node.op.as_ref().map(|op| op.map_sizes(&mut |_| next()));
            let ty = Type::new(node.dtype, std::iter::repeat_with(next).take(node.rank));
            let mut operands: Vec<_> =
                node.operands.iter().map(|&operand| values[operand]).collect();
            b.set_origin(node.origin.clone());
            let value = match op {
                None => b.param(ty.clone()),
                Some(op) => {
                    if op.is_view() && operands.is_empty() {
                        operands.push(b.param(Type::scalar(ty.dtype)));
                    }
                    b.push(op, &operands)?
                }
            };
            // A size such as the sum of two symbols must become the one symbol that later nodes expect.
            values.push(b.reshape(value, &ty.shape)?);
        }
        Ok(b.finish(self.results.iter().map(|&result| values[result])))
    }

    /// How good a precedent this is for `other`: 0 unless both end in the same operation.
    fn likeness(&self, other: &GraphKey) -> usize {
        let label = |key: &GraphKey| key.nodes.last().map(|node| node.label().to_owned());
        if self == other {
            return usize::MAX;
        }
        if label(self) == label(other) { 1 + self.shared_nodes(other) } else { 0 }
    }

    fn shared_nodes(&self, other: &GraphKey) -> usize {
        self.nodes.iter().zip(&other.nodes).take_while(|(own, other)| own == other).count()
    }

    /// A name for each of the work's numbers.
    fn size_names(&self) -> Vec<String> {
        let names = self.nodes.iter().enumerate().flat_map(|(at, node)| {
            let count = node.rank + node.op.as_ref().map_or(0, |op| sizes_in(op).len());
            vec![format!("a size of value {at} (`{}`)", node.label()); count]
        });
        names.collect()
    }
}

impl KeyNode {
    fn label(&self) -> &str {
        let primitive = self.op.as_ref().map_or("input", Op::name);
        self.origin.as_ref().map_or(primitive, Origin::as_str)
    }

    fn describe(&self) -> String {
        let KeyNode { operands, dtype, rank, .. } = self;
        format!("`{}` of the values {operands:?} ({dtype}, rank {rank})", self.label())
    }
}

impl CachedProgram {
    /// Why this program does not serve the work that has this key, and these sizes and inputs.
    fn change(&self, key: &GraphKey, numbers: &[i64], inputs: &[Array]) -> String {
        if self.key.device != key.device {
            return format!("the device changed from {} to {}", self.key.device, key.device);
        }
        if self.key.scan != key.scan {
            return "it is the body of another kind of loop".into();
        }
        if self.key != *key {
            let at = self.key.shared_nodes(key);
            let describe = |key: &GraphKey| key.nodes.get(at).map(KeyNode::describe);
            return match (describe(&self.key), describe(key)) {
                (None, None) => format!(
                    "the values to keep changed from {:?} to {:?}",
                    self.key.results, key.results
                ),
                (old, new) => {
                    let [old, new] = [old, new].map(|node| node.unwrap_or("nothing".into()));
                    format!("value {at} changed from {old} to {new}")
                }
            };
        }
        if let Some(input) = Layout::misfit(&self.layouts, inputs) {
            let (old, new) = (&self.layouts[input], inputs[input].layout());
            return format!("the layout of input {input} changed from {old} to {new}");
        }
        let (changes, _) = self.pattern.explain(numbers, &key.size_names());
        changes.into_iter().next().unwrap_or("another thread compiled it meanwhile".into())
    }
}
