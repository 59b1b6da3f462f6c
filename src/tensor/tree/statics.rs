//! Plain values in trees.

use cranegrad_ir::DType;

use super::{Leaves, Tree, Visitor};

/// A value that can be a `#[tree(static)]` field: part of a compiled program's key.
///
/// Keys are compared in full and by bits, so `0.0` is not `-0.0`. An enum or a struct of static
/// values needs no implementation: derive [`Tree`] for it.
pub trait Static: Clone {
    /// Shows `visitor` this value, by way of the implementations for its parts.
    fn visit_static(&self, visitor: &mut Visitor);

    /// What a path calls it as the key of a map. By default, its parts joined by commas.
    fn name(&self) -> String {
        let names = Visitor::naming(|visitor| self.visit_static(visitor)).names.unwrap_or_default();
        Vec::from_iter(names.statics.into_iter().map(|(_, value)| value)).join(",")
    }
}

macro_rules! one_word {
    ($($type:ty),* => |$value:ident| $word:expr) => {$(
        impl Static for $type {
            fn visit_static(&self, visitor: &mut Visitor) {
                let $value = *self;
                visitor.describe([$word], self);
            }
        }
    )*};
}

one_word!(bool, char, u8, u16, u32, usize, i8, i16, i32, i64, isize, DType => |x| x as u64);
one_word!(u64 => |x| x);
one_word!(f32 => |x| x.to_bits().into());
one_word!(f64 => |x| x.to_bits());

pub(super) fn visit_items<T>(items: &[T], visitor: &mut Visitor, visit: impl Fn(&T, &mut Visitor)) {
    visitor.field(&".len()", |visitor| items.len().visit_static(visitor));
    for (number, item) in items.iter().enumerate() {
        visitor.field(&format_args!("[{number}]"), |visitor| visit(item, visitor));
    }
}

pub(super) fn visit_option<T>(
    item: &Option<T>,
    visitor: &mut Visitor,
    visit: impl Fn(&T, &mut Visitor),
) {
    visitor.field(&".is_some()", |visitor| item.is_some().visit_static(visitor));
    item.iter().for_each(|item| visit(item, visitor));
}

impl Static for &str {
    fn visit_static(&self, visitor: &mut Visitor) {
        visitor.describe([self.len() as u64].into_iter().chain(self.bytes().map(u64::from)), self);
    }

    fn name(&self) -> String {
        (*self).into()
    }
}

impl Static for String {
    fn visit_static(&self, visitor: &mut Visitor) {
        self.as_str().visit_static(visitor);
    }

    fn name(&self) -> String {
        self.clone()
    }
}

impl<T: Static> Static for Option<T> {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_option(self, visitor, T::visit_static);
    }
}

impl<T: Static> Static for Vec<T> {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_items(self, visitor, T::visit_static);
    }
}

impl<T: Static, const N: usize> Static for [T; N] {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_items(self, visitor, T::visit_static);
    }
}

impl<A: Static, B: Static> Static for (A, B) {
    fn visit_static(&self, visitor: &mut Visitor) {
        self.0.visit_static(visitor);
        self.1.visit_static(visitor);
    }
}

impl Tree for bool {
    fn visit(&self, visitor: &mut Visitor) {
        self.visit_static(visitor);
    }

    fn rebuild(&self, _: &mut Leaves) -> bool {
        *self
    }
}
