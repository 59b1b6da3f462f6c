//! Copies that kernels derive from an array, such as a packed weight or a constant on a GPU, kept while its buffer is unchanged.
//!
//! A copy is made at the second time that it is wanted, so what changes at each step never gets one. Once
//! the copies reach their limit, no more are made: to replace some would only thrash on a model that is too large.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;

use super::{Array, Buffer};
use crate::error::Result;
use crate::runtime::device::Device;
use crate::runtime::lock;

/// The most that all copies take together.
const MAX_BYTES: usize = 256 << 20;
/// The most recipes that are noted for one buffer.
const MAX_RECIPES: usize = 256;

/// How a copy is derived.
#[derive(PartialEq, Eq)]
pub(crate) struct Recipe {
    /// Equal for two recipes only if they make the same of the same array.
    pub key: String,
    pub bytes: usize,
    /// For tests: whether the copy is made the first time.
    pub is_eager: bool,
}

struct Entry {
    /// The offset of the array in its buffer.
    offset: usize,
    recipe: Arc<Recipe>,
    copy: Option<Arc<Buffer>>,
}

#[derive(Default)]
struct Copies {
    /// By the address of the buffer that they are derived from.
    entries: FxHashMap<usize, Vec<Entry>>,
    bytes: usize,
}

static COPIES: LazyLock<Mutex<Copies>> = LazyLock::new(Mutex::default);

impl Array {
    /// The copy that `recipe` makes of this array in CPU memory, if one is kept or is now worth making.
    /// `make` fills the recipe's bytes.
    pub fn derived(&self, recipe: &Arc<Recipe>, make: impl FnOnce(*mut u8)) -> Option<Arc<Buffer>> {
        self.kept(recipe, || {
            Buffer::new(recipe.bytes).ok().inspect(|own| make(own.as_ptr())).map(Arc::new)
        })
    }

    /// This array on `device`, with the same strides. What is uploaded for that is kept, and so is shared.
    pub fn for_use_on(&self, device: Device) -> Result<Array> {
        if self.gpu().is_some() || device == Device::Cpu {
            return self.to(device);
        }
        let recipe = Recipe { key: device.to_string(), bytes: self.span_bytes(), is_eager: true };
        match self.kept(&recipe.into(), || self.to(device).ok().map(|copy| copy.buffer)) {
            // SAFETY: the buffer starts with a copy of as many bytes as this array spans, from its first element on.
            Some(copy) => Ok(unsafe {
                Array::strided(copy, self.dtype(), self.dims().into(), self.strides().into())
            }),
            None => self.to(device),
        }
    }

    fn kept(
        &self,
        recipe: &Arc<Recipe>,
        make: impl FnOnce() -> Option<Arc<Buffer>>,
    ) -> Option<Arc<Buffer>> {
        // A host may write its memory at any time between calls.
        if self.buffer.is_borrowed() {
            return None;
        }
        let (address, offset) = (self.buffer.as_ptr().addr(), self.offset_bytes());
        let is_it = |entry: &&mut Entry| entry.offset == offset && entry.recipe == *recipe;
        {
            let Copies { entries, bytes } = &mut *lock(&COPIES);
            self.buffer.has_copies.store(true, Relaxed);
            let entries = entries.entry(address).or_default();
            let is_full = entries.len() == MAX_RECIPES;
            let is_worth_making = match entries.iter_mut().find(is_it) {
                Some(Entry { copy: Some(copy), .. }) => return Some(copy.clone()),
                Some(_) => true,
                None if is_full => false,
                None => {
                    entries.push(Entry { offset, recipe: recipe.clone(), copy: None });
                    recipe.is_eager
                }
            };
            if !is_worth_making || recipe.bytes > MAX_BYTES - *bytes {
                return None;
            }
        }
        let copy = make()?;
        let Copies { entries, bytes } = &mut *lock(&COPIES);
        // Another thread may have made one meanwhile, or have taken the room.
        if let Some(entry) = entries.get_mut(&address).and_then(|own| own.iter_mut().find(is_it))
            && entry.copy.is_none()
            && recipe.bytes <= MAX_BYTES - *bytes
        {
            entry.copy = Some(copy.clone());
            *bytes += recipe.bytes;
        }
        Some(copy)
    }
}

impl Buffer {
    /// Drops what was derived from it. This must come before it is written or freed.
    pub(super) fn forget_copies(&mut self) {
        if std::mem::take(self.has_copies.get_mut()) {
            let Copies { entries, bytes } = &mut *lock(&COPIES);
            let own = entries.remove(&self.as_ptr().addr()).unwrap_or_default();
            *bytes -= own
                .iter()
                .filter(|entry| entry.copy.is_some())
                .map(|entry| entry.recipe.bytes)
                .sum::<usize>();
        }
    }
}

pub(super) fn release() {
    *lock(&COPIES) = Copies::default();
}
