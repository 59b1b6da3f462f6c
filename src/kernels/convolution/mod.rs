//! Convolution over two dims and its gradients. No route stores the windows.
//!
//! | route | for | a vector holds |
//! | --- | --- | --- |
//! | `direct` | any | filters or channels |
//! | `winograd` | 3 by 3 with a stride of 1, with 16 multiplications for each 36 | filters or channels |
//! | `planes` | too few filters or channels for a vector | neighbouring pixels |
//! | `depthwise` | the output of groups that have one channel and one filter | neighbouring pixels |
//!
//! The first two copy a band of pixels into scratch with its channels last, so they take any layout.
//!
//! `winograd` and `planes` form products that the definition lacks, which can make a NaN of an
//! infinity. So when they meet one, `direct` does the work again.

mod correlate;
mod depthwise;
mod direct;
mod planes;
mod stage;
mod task;
mod transform;
mod weight_gradient;
mod winograd;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::operation::Zeros;
use crate::scratch::product;
use crate::simd::{Simd, with_simd};
use crate::window::Window;
use crate::{Layout, Memory, Needs, Operation, Packing, Setting, Sliding, Workers};

/// Which of its three arrays a [`Convolution`] gives. A run's operands are the other two, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConvolutionResult {
    /// The gradient of the input.
    Input,
    /// The gradient of the weight, which must be row-major.
    Weight,
    /// The output. As an operand, it is a cotangent.
    Output,
}

/// A cross-correlation with zeros as padding. The batch dims are its groups.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// What it gives.
    pub result: ConvolutionResult,
    /// `[channels, examples, rows, columns]`.
    pub input: Layout,
    /// `[filters, channels, rows, columns]`.
    pub weight: Layout,
    /// `[filters, examples, rows, columns]`.
    pub output: Layout,
    /// How the filters move down, and across.
    pub sliding: [Sliding; 2],
}

/// With fewer filters or channels than this, most lanes of the direct route would be idle.
const MIN_LANES: usize = 8;

/// One way to compute a convolution. The methods are those of an [`Operation`].
trait Route: Send + Sync {
    fn needs(&self) -> Needs;

    fn packing(&self) -> Option<Packing> {
        None
    }

    unsafe fn pack(&self, memory: &Memory, to: *mut u8, workers: &dyn Workers) {
        let _ = (memory, to, workers);
    }

    /// Sets `is_spoilt` if an infinity or a NaN may have made the result wrong.
    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, is_spoilt: &AtomicBool);

    /// `memory` with a packed weight: that which was kept, or else a new one in the shared scratch.
    unsafe fn with_packed<'a>(&self, memory: &Memory<'a>, workers: &dyn Workers) -> Memory<'a> {
        if memory.packed.is_none() {
            // SAFETY: a route that calls this needs that much shared scratch.
            unsafe { self.pack(memory, memory.shared, workers) };
        }
        Memory { packed: memory.packed.or(Some(memory.shared)), ..*memory }
    }
}

struct Routes {
    fastest: Box<dyn Route>,
    /// The direct route, unless the fastest is exact.
    exact: Option<Box<dyn Route>>,
}

impl Convolution {
    /// The operation that computes it.
    pub fn operation(mut self, setting: Setting) -> Box<dyn Operation> {
        let result = match self.result {
            ConvolutionResult::Input => &self.input,
            ConvolutionResult::Weight => &self.weight,
            ConvolutionResult::Output => &self.output,
        };
        // An image with no pixels still has its padding, which makes a NaN of an infinity.
        if [result, &self.weight, &self.output].iter().any(|own| own.len() == 0) {
            return Zeros::like([result]);
        }
        let element = result.element;
        // A setting that never applies may be huge.
        for (dim, own) in (2..).zip(&mut self.sliding) {
            own.stride = if self.output.size(dim) == 1 { 1 } else { own.stride };
            own.dilation = if self.weight.size(dim) == 1 { 1 } else { own.dilation };
        }
        with_simd!(setting.vectors, element, |S| Box::new(self.routes::<S>(setting)))
    }

    fn routes<S: Simd>(self, setting: Setting) -> Routes {
        if depthwise::suits(&self, setting) {
            return Routes { fastest: depthwise::route::<S>(self, setting), exact: None };
        }
        let lanes = match self.result {
            ConvolutionResult::Input => self.channels(),
            _ => self.filters(),
        };
        let other = if lanes < setting.size(MIN_LANES, 2) {
            Some(planes::route::<S>(self.clone(), setting))
        } else {
            winograd::suits(&self, setting).then(|| winograd::route::<S>(self.clone(), setting))
        };
        let direct = direct::route::<S>(self, other.is_some(), setting);
        match other {
            Some(fastest) => Routes { fastest, exact: Some(direct) },
            None => Routes { fastest: direct, exact: None },
        }
    }

    fn groups(&self) -> usize {
        self.weight.batch.len()
    }

    fn filters(&self) -> usize {
        self.weight.size(0)
    }

    fn channels(&self) -> usize {
        self.weight.size(1)
    }

    fn taps(&self) -> usize {
        self.weight.size(2) * self.weight.size(3)
    }

    fn windows(&self) -> [Window; 2] {
        [2, 3].map(|dim| Window {
            sliding: self.sliding[dim - 2],
            taps: self.weight.size(dim),
            places: self.output.size(dim),
            len: self.input.size(dim),
        })
    }

    /// The addresses of the input, the weight and the output of one `group`.
    fn arrays(&self, memory: &Memory, group: usize) -> [*const u8; 3] {
        let (first, second, result) =
            (memory.operands[0], memory.operands[1], memory.results[0].cast_const());
        let [input, weight, output] = match self.result {
            ConvolutionResult::Input => [result, first, second],
            ConvolutionResult::Weight => [first, result, second],
            ConvolutionResult::Output => [first, second, result],
        };
        [
            self.input.at(input, group, 0),
            self.weight.at(weight, group, 0),
            self.output.at(output, group, 0),
        ]
    }

    /// The multiply-adds, and what it takes to move the images.
    fn work(&self) -> usize {
        let moved = product(&[self.input.len() + self.output.len(), 16]);
        product(&[self.output.len(), self.channels(), self.taps()]) + moved
    }

    /// The packing of the weight by the route of this `name`.
    fn packing(&self, name: &str, bytes: usize, setting: Setting) -> Option<Packing> {
        let operand = usize::from(self.result == ConvolutionResult::Output);
        let key = format!("{name} {:?} {setting:?} {:?}", self.result, self.weight);
        (!self.weight.element.is_narrow()).then_some(Packing { operand, bytes, key })
    }
}

impl Operation for Routes {
    fn needs(&self) -> Needs {
        self.exact.iter().fold(self.fastest.needs(), |needs, exact| needs.or(exact.needs()))
    }

    fn packing(&self) -> Option<Packing> {
        self.fastest.packing()
    }

    unsafe fn pack(&self, memory: &Memory, to: *mut u8, workers: &dyn Workers) {
        // SAFETY: the caller vouches for all of it.
        unsafe { self.fastest.pack(memory, to, workers) }
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let is_spoilt = AtomicBool::new(false);
        // SAFETY: the caller vouches for the memory, which is enough for either route.
        unsafe {
            self.fastest.run(memory, workers, &is_spoilt);
            if let Some(exact) = self.exact.as_ref().filter(|_| is_spoilt.load(Relaxed)) {
                exact.run(&Memory { packed: None, ..*memory }, workers, &is_spoilt);
            }
        }
    }
}
