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
}

macro_rules! one_word {
    ($($type:ty),* => |$value:ident| $word:expr) => {$(
        impl Static for $type {
            fn visit_static(&self, visitor: &mut Visitor) {
                let $value = *self;
                visitor.structure.push($word);
            }
        }
    )*};
}

one_word!(bool, char, u8, u16, u32, usize, i8, i16, i32, i64, isize, DType => |x| x as u64);
one_word!(u64 => |x| x);
one_word!(f32 => |x| x.to_bits().into());
one_word!(f64 => |x| x.to_bits());

fn visit_all<T: Static>(items: &[T], visitor: &mut Visitor) {
    items.len().visit_static(visitor);
    items.iter().for_each(|item| item.visit_static(visitor));
}

impl Static for &str {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_all(self.as_bytes(), visitor);
    }
}

impl Static for String {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_all(self.as_bytes(), visitor);
    }
}

impl<T: Static> Static for Option<T> {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_all(self.as_slice(), visitor);
    }
}

impl<T: Static> Static for Vec<T> {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_all(self, visitor);
    }
}

impl<T: Static, const N: usize> Static for [T; N] {
    fn visit_static(&self, visitor: &mut Visitor) {
        visit_all(self, visitor);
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
