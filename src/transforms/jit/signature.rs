//! Which calls a trace can serve.

use cranegrad_ir::{Condition, DType, Op, Size, Symbol, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::runtime::memory::Layout;
use crate::tensor::trace::{self, Outside, Param};
use crate::tensor::tree::{Names, Structure, Visitor};
use crate::tensor::{Access, Marks};
use crate::{Device, Tensor};

/// The value of each symbol.
pub(super) type Sizes = SmallVec<[i64; 4]>;

/// A trace serves the calls that have its key, fit its types and pass its guards.
pub(crate) struct Signature {
    pub structure: Structure,
    /// The first GPU that a leaf is on.
    pub gpu: Option<Device>,
    pub keys: Vec<LeafKey>,
    /// Each size is a constant or one symbol. Symbols are numbered as they first appear.
    pub types: Vec<Type>,
    /// How many of the arguments are sizes. They have the last symbols, one each.
    pub size_count: usize,
    pub guards: Vec<Condition>,
    /// The symbols' values in the call that was traced.
    pub examples: Sizes,
    pub names: Names,
    pub outside: Outside,
    /// Those that share storage, of the leaves that the trace asked that of.
    pub sharing: Vec<Sharer>,
}

#[derive(PartialEq)]
pub(crate) struct Sharer {
    leaf: usize,
    /// The first leaf on its storage.
    first: usize,
    root: Type,
    views: Vec<Op>,
}

/// Everything about a leaf, but its sizes, that a trace can depend on.
#[derive(PartialEq)]
pub(crate) struct LeafKey {
    pub dtype: DType,
    pub rank: usize,
    pub weak: bool,
    pub frozen: bool,
    pub unreached: bool,
    pub layout: Layout,
    /// Why it cannot be written, if it cannot.
    pub fixed: Option<&'static str>,
}

impl LeafKey {
    fn of(leaf: &Tensor) -> LeafKey {
        let (Marks { weak, frozen, .. }, layout) = (leaf.marks(), leaf.layout());
        LeafKey {
            dtype: leaf.dtype(),
            rank: leaf.rank(),
            weak,
            frozen,
            unreached: leaf.is_unreached(),
            layout,
            fixed: leaf.why_fixed(),
        }
    }
}

impl Signature {
    /// The signature to trace for `call`, still without guards.
    ///
    /// A size is dynamic if it is declared so, or if it differs from that of an `earlier` trace
    /// with the same key. Dynamic sizes share a symbol if they are equal now and were in each of
    /// those, so that the batch dims of different arguments are known to match; but not if they are
    /// declared independent.
    pub fn generalise<'a>(
        call: Visitor,
        earlier: impl Iterator<Item = &'a Signature>,
    ) -> Signature {
        let earlier: Vec<_> = earlier.filter(|signature| signature.has_key(&call)).collect();
        let (mut examples, mut shared) = (Sizes::new(), FxHashMap::default());
        let mut types: Vec<_> = call.leaves.iter().map(|leaf| leaf.ty().clone()).collect();
        for (leaf, ty) in types.iter_mut().enumerate() {
            let Marks { dynamic, independent, .. } = call.leaves[leaf].marks();
            for (dim, size) in ty.shape.iter_mut().enumerate() {
                let before: Vec<_> =
                    earlier.iter().map(|other| &other.types[leaf].shape[dim]).collect();
                if dynamic & 1 << dim == 0 && before.iter().all(|old| *old == size) {
                    continue;
                }
                let value = size.constant();
                let mut new = || Symbol((examples.len() as u32, examples.push(value)).0);
                *size = Size::var(match independent & 1 << dim {
                    0 => *shared.entry((value, before)).or_insert_with(new),
                    _ => new(),
                });
            }
        }
        examples.extend(call.sizes.iter().map(trace::Size::get));
        let (gpu, structure, size_count) = (gpu_of(&call), call.structure, call.sizes.len());
        let (keys, names) =
            (call.leaves.iter().map(LeafKey::of).collect(), call.names.unwrap_or_default());
        let (guards, outside, sharing) = Default::default();
        Signature {
            structure,
            gpu,
            keys,
            types,
            size_count,
            guards,
            examples,
            names,
            outside,
            sharing,
        }
    }

    /// The symbol of each size among the arguments.
    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        let count = self.examples.len();
        (count - self.size_count..count).map(|number| Size::var(Symbol(number as u32)))
    }

    pub fn params(&self) -> impl Iterator<Item = Param> {
        self.keys.iter().zip(&self.types).map(|(key, ty)| Param {
            // Of a gap, a view can only tell that it is there.
            strides: key.layout.strides(&ty.shape, |dense| dense * 2 + 1),
            access: key.fixed.map_or(Access::Free, Access::Fixed),
            marks: Marks { weak: key.weak, frozen: key.frozen, ..Marks::default() },
            placement: self.gpu,
            is_unreached: key.unreached,
            ..Param::new(ty.clone())
        })
    }

    /// The values of the symbols, if this signature serves `call`.
    pub fn bind(&self, call: &Visitor) -> Option<Sizes> {
        if !self.has_key(call) {
            return None;
        }
        let mut sizes = Sizes::new();
        for (ty, leaf) in self.types.iter().zip(&call.leaves) {
            for (size, actual) in ty.shape.iter().zip(leaf.ty().shape.iter().map(Size::constant)) {
                match size.at(&sizes) {
                    None => sizes.push(actual),
                    Some(expected) if expected == actual => {}
                    Some(_) => return None,
                }
            }
        }
        sizes.extend(call.sizes.iter().map(trace::Size::get));
        let holds = self.guards.iter().all(|guard| guard.holds(&sizes));
        (holds && self.sharing == self.sharing_among(&call.leaves)).then_some(sizes)
    }

    pub fn sharing_among(&self, leaves: &[Tensor]) -> Vec<Sharer> {
        let asked = self.outside.asked.iter();
        let mut roots: SmallVec<[_; 16]> =
            asked.map(|&leaf| (leaves[leaf].root().identity(), leaf)).collect();
        roots.sort_unstable();
        let mut sharers = Vec::new();
        for group in roots.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1) {
            sharers.extend(group.iter().map(|&(_, leaf)| Sharer {
                leaf,
                first: group[0].1,
                root: leaves[leaf].root().ty().clone(),
                views: leaves[leaf].view_ops(),
            }));
        }
        sharers.sort_unstable_by_key(|sharer| sharer.leaf);
        sharers
    }

    fn has_key(&self, call: &Visitor) -> bool {
        self.structure == call.structure
            && self.size_count == call.sizes.len()
            && self.keys.len() == call.leaves.len()
            && call.leaves.iter().map(LeafKey::of).zip(&self.keys).all(|(key, own)| key == *own)
            && self.gpu == gpu_of(call)
    }
}

fn gpu_of(call: &Visitor) -> Option<Device> {
    call.leaves.iter().filter_map(Tensor::placement).find(|&device| device != Device::Cpu)
}
