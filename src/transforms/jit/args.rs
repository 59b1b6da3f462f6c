//! The arguments of a compiled function.

use crate::tensor::tree::containers::{for_each_tuple, rebuild_slice, visit_slice};
use crate::tensor::tree::{Leaves, Tree, Visitor};
use crate::{Size, Tensor};

/// What a [`Jit`](crate::Jit) function can be called with.
///
/// | you pass | the function gets | a new value |
/// | --- | --- | --- |
/// | `&T`, for a [`Tree`] `T`; or `&[T]` | the same, with traced tensors and dynamic sizes | recompiles if its structure, dtypes or static sizes change |
/// | `f32`, `f64`, `i32`, `i64` | `&Tensor`, of rank 0, which promotes as a number does | never recompiles |
/// | `usize` | a dynamic [`Size`], such as a position to slice at | recompiles only if a guard fails |
/// | `bool` | the same | recompiles |
/// | a tuple of these | a tuple of those | |
pub trait Args: sealed::Parts<Owned: Tree> {
    /// What the function gets.
    type Traced<'a>;

    #[doc(hidden)]
    fn lend(owned: &Self::Owned) -> Self::Traced<'_>;
}

pub(super) mod sealed {
    use crate::tensor::tree::{Leaves, Visitor};

    /// [`Tree`](crate::Tree), for values that borrow their tensors.
    pub trait Parts {
        type Owned;
        fn visit_parts(&self, visitor: &mut Visitor);
        fn rebuild_parts(&self, leaves: &mut Leaves) -> Self::Owned;
    }
}

/// One row of the table above: `$owned` is what holds the traced tensors during the trace.
macro_rules! argument {
    (
        [$($generics:tt)*] $type:ty => $owned:ty => $traced:ty,
        |$this:ident, $visitor:ident| $visit:expr,
        |$leaves:ident| $rebuild:expr,
        |$held:ident| $lend:expr
    ) => {
        impl<$($generics)*> sealed::Parts for $type {
            type Owned = $owned;

            fn visit_parts(&self, $visitor: &mut Visitor) {
                let $this = self;
                $visit
            }

            fn rebuild_parts(&self, $leaves: &mut Leaves) -> $owned {
                let $this = self;
                $rebuild
            }
        }

        impl<$($generics)*> Args for $type {
            type Traced<'a> = $traced;

            fn lend($held: &$owned) -> Self::Traced<'_> {
                $lend
            }
        }
    };
}

argument!([T: Tree] &T => T => &'a T, |x, v| x.visit(v), |l| x.rebuild(l), |tree| tree);
argument!([T: Tree] &[T] => Vec<T> => &'a [T], |x, v| visit_slice(x, v), |l| rebuild_slice(x, l), |trees| trees);
argument!([] bool => bool => bool, |x, v| x.visit(v), |l| x.rebuild(l), |flag| *flag);
argument!([] () => () => (), |x, v| x.visit(v), |l| x.rebuild(l), |unit| *unit);

macro_rules! scalars {
    ($($number:ty),*) => {$(
        argument!(
            [] $number => Tensor => &'a Tensor,
            |x, v| Tensor::from(*x).visit(v),
            |l| Tensor::from(*x).rebuild(l),
            |tensor| tensor
        );
    )*};
}

scalars!(f32, f64, i32, i64);

argument!([] usize => Size => Size, |x, v| Size::from(x).visit(v), |l| Size::from(x).rebuild(l), |size| size.clone());

macro_rules! tuple {
    ($($name:ident $field:tt),*) => {
        argument!(
            [$($name: Args),*] ($($name,)*) => ($($name::Owned,)*) => ($($name::Traced<'a>,)*),
            |x, v| { $(v.field(&concat!(".", $field), |v| x.$field.visit_parts(v));)* },
            |l| ($(x.$field.rebuild_parts(l),)*),
            |owned| ($($name::lend(&owned.$field),)*)
        );
    };
}

for_each_tuple!(tuple);
