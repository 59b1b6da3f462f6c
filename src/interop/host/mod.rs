//! Compiled functions on memory that another stack owns. `docs/embedding.md` is the guide.
//!
//! A [`Function`] reads borrowed, strided [`View`]s where they lie, and writes its results straight into the
//! caller's buffers. Its forward gives what backward needs as a [`Saved`], for the host's own tape to hold.
//!
//! ```
//! use cranegrad::host::{Function, View, ViewMut};
//!
//! let square = Function::new(|inputs| Ok(vec![inputs[0].square()?]));
//! let (x, mut y, mut dx) = ([1.0_f32, 2.0, 3.0], [0.0_f32; 3], [0.0_f32; 3]);
//! let inputs = [View::new(&x, &[3])?.tracked(true)];
//! let saved = square.forward(&inputs, &mut [ViewMut::new(&mut y)])?;
//!
//! let cotangent = View::new(&[1.0_f32; 3], &[3])?;
//! saved.backward(&inputs, &[Some(cotangent)], &mut [ViewMut::new(&mut dx)])?;
//! assert_eq!((y, dx), ([1.0, 4.0, 9.0], [2.0, 4.0, 6.0]));
//! # Ok::<(), cranegrad::Error>(())
//! ```

mod fingerprint;
mod function;
#[cfg(feature = "ndarray")]
mod ndarray;
mod programs;
mod saved;
mod view;

pub use function::{Function, Output};
pub use saved::Saved;
pub use view::{View, ViewMut};
