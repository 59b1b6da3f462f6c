//! The standard containers as trees.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::statics::{visit_items, visit_option};
use super::{Leaves, Static, Tree, Visitor};

pub(crate) fn visit_slice<T: Tree>(items: &[T], visitor: &mut Visitor) {
    visit_items(items, visitor, T::visit);
}

pub(crate) fn rebuild_slice<T: Tree>(items: &[T], leaves: &mut Leaves) -> Vec<T> {
    items.iter().map(|item| item.rebuild(leaves)).collect()
}

impl<T: Tree> Tree for Vec<T> {
    fn visit(&self, visitor: &mut Visitor) {
        visit_slice(self, visitor);
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Self {
        rebuild_slice(self, leaves)
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn visit(&self, visitor: &mut Visitor) {
        visit_slice(self, visitor);
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Self {
        std::array::from_fn(|i| self[i].rebuild(leaves))
    }
}

impl<T: Tree> Tree for Option<T> {
    fn visit(&self, visitor: &mut Visitor) {
        visit_option(self, visitor, T::visit);
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Self {
        self.as_ref().map(|tree| tree.rebuild(leaves))
    }
}

impl<T: Tree> Tree for Box<T> {
    fn visit(&self, visitor: &mut Visitor) {
        T::visit(self, visitor);
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Self {
        Box::new(T::rebuild(self, leaves))
    }
}

macro_rules! maps {
    ($($map:ident $(+ $bound:ident)?),*) => {$(
        /// The entries are visited in the order of their keys.
        impl<K: Static + Ord $(+ $bound)? + Send + Sync + 'static, T: Tree> Tree for $map<K, T> {
            fn visit(&self, visitor: &mut Visitor) {
                visitor.field(&".len()", |visitor| self.len().visit_static(visitor));
                for (number, (key, tree)) in self.iter().collect::<BTreeMap<_, _>>().into_iter().enumerate() {
                    visitor.part(&format_args!("[{number}]"), || key.name(), |visitor| {
                        visitor.field(&".key", |visitor| key.visit_static(visitor));
                        tree.visit(visitor);
                    });
                }
            }

            fn rebuild(&self, leaves: &mut Leaves) -> Self {
                let in_order = self.iter().collect::<BTreeMap<_, _>>().into_iter();
                in_order.map(|(key, tree)| (key.clone(), tree.rebuild(leaves))).collect()
            }
        }
    )*};
}

maps!(BTreeMap, HashMap + Hash);

impl Tree for () {
    fn visit(&self, _: &mut Visitor) {}

    fn rebuild(&self, _: &mut Leaves) {}
}

/// Calls `$implement` with the type names and field numbers of each length of tuple.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $implement!(A 0);
        $implement!(A 0, B 1);
        $implement!(A 0, B 1, C 2);
        $implement!(A 0, B 1, C 2, D 3);
        $implement!(A 0, B 1, C 2, D 3, E 4);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
    };
}

pub(crate) use for_each_tuple;

macro_rules! tuple {
    ($($name:ident $field:tt),*) => {
        impl<$($name: Tree),*> Tree for ($($name,)*) {
            fn visit(&self, visitor: &mut Visitor) {
                $(visitor.field(&concat!(".", $field), |visitor| self.$field.visit(visitor));)*
            }

            fn rebuild(&self, leaves: &mut Leaves) -> Self {
                ($(self.$field.rebuild(leaves),)*)
            }
        }
    };
}

for_each_tuple!(tuple);
