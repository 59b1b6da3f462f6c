//! Which calls a trace can serve.

use cranegrad_ir::{Condition, DType, Op, Size, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::runtime::memory::{Array, Layout};
use crate::tensor::pattern::{Pattern, Slot, SymbolValues};
use crate::tensor::trace::{self, Environment, Param};
use crate::tensor::tree::{Names, Structure, Visitor};
use crate::tensor::{Access, Marks};
use crate::{Device, Tensor};

/// A trace serves the calls that have its key, fit its pattern and pass its guards.
#[derive(Default)]
pub(crate) struct Signature {
    pub structure: Structure,
    /// The first GPU that a leaf is on.
    pub gpu: Option<Device>,
    pub keys: Vec<LeafKey>,
    /// The dims of each leaf, and then the arguments that are sizes.
    pub pattern: Pattern,
    /// How many of the arguments are sizes. They have the last symbols, one each.
    pub size_count: usize,
    pub guards: Vec<Condition>,
    /// The symbols' values in the call that was traced.
    pub examples: SymbolValues,
    pub names: Names,
    pub environment: Environment,
    /// The leaves that share storage, among those whose storage the trace asked about.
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
        let Marks { weak, frozen, .. } = leaf.marks();
        let (dtype, rank, layout) = (leaf.dtype(), leaf.rank(), leaf.layout());
        let (unreached, fixed) = (leaf.is_unreached(), leaf.why_fixed());
        LeafKey { dtype, rank, weak, frozen, unreached, layout, fixed }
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
        let mut examples = SymbolValues::new();
        let mut new_symbol = |value: i64| {
            examples.push(value);
            Slot::symbol(examples.len() - 1)
        };
        let (mut slots, mut shared) = (Vec::new(), FxHashMap::default());
        for leaf in &call.leaves {
            let Marks { dynamic, independent, .. } = leaf.marks();
            for (dim, value) in leaf.ty().shape.iter().map(Size::constant).enumerate() {
                let before: Vec<_> = earlier.iter().map(|old| old.pattern.0[slots.len()]).collect();
                let constant = Slot::constant(value);
                if dynamic & 1 << dim == 0 && before.iter().all(|&old| old == constant) {
                    slots.push(constant);
                } else if independent & 1 << dim != 0 {
                    slots.push(new_symbol(value));
                } else {
                    slots.push(*shared.entry((value, before)).or_insert_with(|| new_symbol(value)));
                }
            }
        }
        slots.extend(call.sizes.iter().map(|size| new_symbol(size.get())));
        Signature {
            gpu: gpu_of(&call),
            keys: call.leaves.iter().map(LeafKey::of).collect(),
            pattern: Pattern(slots),
            size_count: call.sizes.len(),
            examples,
            structure: call.structure,
            names: call.names.unwrap_or_default(),
            ..Signature::default()
        }
    }

    /// The symbol of each size among the arguments.
    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        self.pattern.sizes().skip(self.pattern.0.len() - self.size_count)
    }

    pub fn params(&self) -> impl Iterator<Item = Param> {
        let mut sizes = self.pattern.sizes();
        self.keys.iter().map(move |key| {
            let ty = Type::new(key.dtype, sizes.by_ref().take(key.rank));
            Param {
                // A view can tell that there is a gap, but not its width, so any stride with one will do.
                strides: key.layout.strides(&ty.shape, |dense| dense * 2 + 1),
                access: key.fixed.map_or(Access::Free, Access::Fixed),
                marks: Marks { weak: key.weak, frozen: key.frozen, ..Marks::default() },
                placement: self.gpu,
                is_unreached: key.unreached,
                ..Param::new(ty)
            }
        })
    }

    /// The values of the symbols, if this signature serves `call`.
    pub fn bind(&self, call: &Visitor) -> Option<SymbolValues> {
        if !self.has_key(call) {
            return None;
        }
        let dims = call.leaves.iter().flat_map(|leaf| &leaf.ty().shape).map(Size::constant);
        let sizes = self.bind_sizes(dims.chain(call.sizes.iter().map(trace::Size::get)))?;
        (self.sharing == self.sharing_among(&call.leaves)).then_some(sizes)
    }

    /// [`Signature::bind`] for a call whose leaves would be separate tensors of `arrays`. The caller must
    /// know the rest of the key to be the same.
    pub fn bind_arrays<'a>(
        &self,
        arrays: impl ExactSizeIterator<Item = &'a Array> + Clone,
    ) -> Option<SymbolValues> {
        let fits = |(array, key): (&Array, &LeafKey)| {
            key.dtype == array.dtype()
                && key.rank == array.dims().len()
                && key.layout == array.layout()
        };
        if arrays.len() != self.keys.len() || !arrays.clone().zip(&self.keys).all(fits) {
            return None;
        }
        self.bind_sizes(arrays.flat_map(Array::dims).map(|&size| size as i64))
    }

    fn bind_sizes(&self, numbers: impl Iterator<Item = i64>) -> Option<SymbolValues> {
        self.pattern
            .bind(numbers)
            .filter(|sizes| self.guards.iter().all(|guard| guard.holds(sizes)))
    }

    pub fn sharing_among(&self, leaves: &[Tensor]) -> Vec<Sharer> {
        let asked = self.environment.asked.iter();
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
