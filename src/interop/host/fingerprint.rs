//! Noticing that a host has changed an input between forward and backward.
//!
//! To read all of a large input again would cost as much as a fused function does, so it is sampled.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::View;
use crate::error::Result;

/// An input with no more elements than this is read whole.
const WHOLE: usize = 1 << 14;
/// A larger input is cut into so many equal parts, and one element of each is read.
const PARTS: usize = 1 << 11;

/// A hash of the elements of `view`, or of a sample. It does not depend on the strides.
pub(super) fn fingerprint(view: &View) -> Result<u64> {
    let count = view.array.numel();
    let bits = match count <= WHOLE {
        true => view.array.collect(|bits| bits)?,
        false => sample(count).map(|number| view.array.element(number)).collect(),
    };
    Ok(FxBuildHasher.hash_one(bits))
}

/// The first and last of `count` positions, and one in each part.
fn sample(count: usize) -> impl Iterator<Item = usize> {
    let boundary = move |part: usize| part * count / PARTS;
    let within = move |part: usize| {
        // At the same offset in each part, the sample could lie in one column of a matrix.
        let scattered = (part as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16;
        boundary(part) + scattered as usize % (boundary(part + 1) - boundary(part))
    };
    (0..PARTS).map(within).chain([count - 1])
}
