//! What the adapters for candle and burn share: results in vectors that a host can take over.
//!
//! Like the adapters, it uses only the public API.

use std::alloc::{Layout, alloc_zeroed};

use crate::interop::host::{Function, Output, Saved, View, ViewMut};
use crate::{DType, Element, Error, ErrorKind, Result, bf16, f16};

/// An output or a gradient, in row-major order.
pub struct Filled {
    pub elements: Buffer,
    pub shape: Vec<usize>,
}

macro_rules! buffers {
    ($($dtype:ident: $element:ty),*) => {
        pub enum Buffer {
            $($dtype(Vec<$element>)),*
        }

        impl Buffer {
            fn new(Output { dtype, shape, .. }: &Output, len: usize) -> Result<Buffer> {
                let refuse = |kind, cause| refusal(kind, format!("a result is {dtype}{shape:?}, {cause}"));
                let buffer = match dtype {
                    $(DType::$dtype => zeros(len).map(Buffer::$dtype),)*
                    _ => return Err(refuse(ErrorKind::DType, "which cannot go to the host")),
                };
                buffer.ok_or_else(|| refuse(ErrorKind::OutOfMemory, "for which there is no memory"))
            }

            fn lend(&mut self) -> ViewMut<'_> {
                match self {
                    $(Buffer::$dtype(elements) => ViewMut::new(elements)),*
                }
            }
        }
    };
}

buffers!(Bool: bool, U8: u8, I8: i8, I16: i16, I32: i32, I64: i64, F16: f16, BF16: bf16, F32: f32, F64: f64);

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
    let blank = |ty: &Output| {
        Ok(Filled { elements: Buffer::new(ty, ty.numel())?, shape: ty.shape.clone() })
    };
    let mut results = types.iter().map(blank).collect::<Result<Vec<_>>>()?;
    let mut buffers: Vec<_> = results.iter_mut().map(|result| result.elements.lend()).collect();
    let outcome = run(&mut buffers)?;
    Ok((results, outcome))
}

/// `vec!` aborts if there is no memory, and `try_reserve` would need a pass to clear it.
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
