//! Which calls a compiled program can serve.

use cranegrad_ir::{Condition, DType, Size, Symbol, Type};
use smallvec::SmallVec;

use crate::Tensor;
use crate::memory::{Array, Layout};
use crate::tree::Structure;

/// The value of each symbol.
pub(super) type Sizes = SmallVec<[i64; 4]>;

/// The arguments of one call, taken apart.
pub(super) struct Call<'a> {
    pub structure: &'a Structure,
    pub leaves: &'a [Tensor],
    pub arrays: &'a [&'a Array],
}

/// A program serves the calls that have its key, fit its types and pass its guards.
pub(super) struct Signature {
    structure: Structure,
    keys: Vec<LeafKey>,
    /// Each size is a constant or one symbol. Symbols are numbered as they first appear.
    pub types: Vec<Type>,
    pub guards: Vec<Condition>,
}

/// Everything about a leaf, but its sizes, that a trace or compiled code can depend on.
#[derive(PartialEq)]
struct LeafKey {
    dtype: DType,
    rank: usize,
    weak: bool,
    frozen: bool,
    layout: Layout,
}

impl Call<'_> {
    fn keys(&self) -> impl Iterator<Item = LeafKey> {
        self.leaves.iter().zip(self.arrays).map(|(leaf, array)| LeafKey {
            dtype: leaf.dtype(),
            rank: leaf.rank(),
            weak: leaf.marks().weak,
            frozen: leaf.is_frozen(),
            layout: array.layout(),
        })
    }
}

impl Signature {
    /// The signature to compile for `call`, still without guards, and the values of its symbols.
    ///
    /// A size is dynamic if it is declared so, or if it differs from that of an `earlier` program
    /// with the same key. Dynamic sizes that are equal now share a symbol, so that the batch dims
    /// of different arguments are known to match.
    pub fn generalise(call: &Call, earlier: &[&Signature]) -> (Signature, Sizes) {
        let earlier: Vec<_> = earlier.iter().filter(|signature| signature.has_key(call)).collect();
        let mut sizes = Sizes::new();
        let mut symbol = |value: i64| {
            let known = sizes.iter().position(|&size| size == value);
            let number = known.unwrap_or_else(|| (sizes.len(), sizes.push(value)).0);
            Size::var(Symbol(number as u32))
        };
        let mut types: Vec<_> = call.arrays.iter().map(|array| array.ty()).collect();
        for (leaf, ty) in types.iter_mut().enumerate() {
            for (dim, size) in ty.shape.iter_mut().enumerate() {
                let declared = call.leaves[leaf].marks().dynamic & 1 << dim != 0;
                if declared || earlier.iter().any(|other| other.types[leaf].shape[dim] != *size) {
                    *size = symbol(size.constant());
                }
            }
        }
        let (structure, keys) = (call.structure.clone(), call.keys().collect());
        (Signature { structure, keys, types, guards: Vec::new() }, sizes)
    }

    /// The values of the symbols, if this signature serves `call`.
    pub fn bind(&self, call: &Call) -> Option<Sizes> {
        if !self.has_key(call) {
            return None;
        }
        let mut sizes = Sizes::new();
        for (ty, array) in self.types.iter().zip(call.arrays) {
            for (size, &actual) in ty.shape.iter().zip(array.dims()) {
                match size.at(&sizes) {
                    None => sizes.push(actual as i64),
                    Some(expected) if expected == actual as i64 => {}
                    Some(_) => return None,
                }
            }
        }
        self.guards.iter().all(|guard| guard.holds(&sizes)).then_some(sizes)
    }

    fn has_key(&self, call: &Call) -> bool {
        self.structure == *call.structure
            && self.keys.len() == call.leaves.len()
            && call.keys().zip(&self.keys).all(|(key, own)| key == *own)
    }
}
