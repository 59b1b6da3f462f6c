//! What the adapters for candle and burn share: results in vectors that a host can take over.
//!
//! Like the adapters, it uses only the public API.

use std::alloc::{Layout, alloc_zeroed};

use crate::interop::host::{Function, Output, Saved, View, ViewMut};
use crate::{DType, Element, Error, ErrorKind, Result, bf16, f16};

/// An output or a gradient, with its elements in row-major order.
pub struct Filled {
    pub elements: TypedVec,
    pub shape: Vec<usize>,
}

macro_rules! typed_vec {
    ($($dtype:ident: $element:ty),*) => {
        pub enum TypedVec {
            $($dtype(Vec<$element>)),*
        }

        impl TypedVec {
            fn zeros(ty @ Output { dtype, shape, .. }: &Output) -> Result<TypedVec> {
                let refuse = |kind, cause| refusal(kind, format!("a result is {dtype}{shape:?}, {cause}"));
                let elements = match dtype {
                    $(DType::$dtype => zeros(ty.numel()).map(TypedVec::$dtype),)*
                    _ => return Err(refuse(ErrorKind::DType, "which cannot go to the host")),
                };
                elements.ok_or_else(|| refuse(ErrorKind::OutOfMemory, "for which there is no memory"))
            }

            fn lend(&mut self) -> ViewMut<'_> {
                match self {
                    $(TypedVec::$dtype(elements) => ViewMut::new(elements)),*
                }
            }
        }
    };
}

typed_vec!(Bool: bool, U8: u8, I8: i8, I16: i16, I32: i32, I64: i64, F16: f16, BF16: bf16, F32: f32, F64: f64);

/// An error of the adapter's own.
pub fn refusal(kind: ErrorKind, cause: String) -> Error {
    Error::new(kind, format!("apply: {cause}"))
}

/// The outputs, and what backward needs.
pub fn forward(function: &Function, inputs: &[View]) -> Result<(Vec<Filled>, Saved)> {
    fill(&function.outputs(inputs)?, |outputs| function.forward(inputs, outputs))
}

/// The gradient of each tracked input.
pub fn backward(
    saved: &Saved,
    inputs: &[View],
    cotangents: &[Option<View>],
) -> Result<Vec<Filled>> {
    Ok(fill(saved.gradients(), |gradients| saved.backward(inputs, cotangents, gradients))?.0)
}

fn fill<R>(
    types: &[Output],
    run: impl FnOnce(&mut [ViewMut]) -> Result<R>,
) -> Result<(Vec<Filled>, R)> {
    let blank = |ty| Ok(Filled { elements: TypedVec::zeros(ty)?, shape: ty.shape.clone() });
    let mut results = types.iter().map(blank).collect::<Result<Vec<_>>>()?;
    let mut buffers: Vec<_> = results.iter_mut().map(|result| result.elements.lend()).collect();
    let outcome = run(&mut buffers)?;
    Ok((results, outcome))
}

/// `len` zeros, if there is memory for them. `vec!` would abort, and `try_reserve` needs a pass to clear it.
fn zeros<T: Element>(len: usize) -> Option<Vec<T>> {
    if len == 0 {
        return Some(Vec::new());
    }
    let layout = Layout::array::<T>(len).ok()?;
    // SAFETY: neither `len` nor the size of an element is zero.
    let start = unsafe { alloc_zeroed(layout) }.cast::<T>();
    // SAFETY: the global allocator gave it for `len` elements, and zero bits are valid in every `Element`.
    (!start.is_null()).then(|| unsafe { Vec::from_raw_parts(start, len, len) })
}
