//! Scaled dot-product attention and its gradients, a block of queries at a time.
//!
//! Scores are kept with a line for each key and a lane for each query. So a softmax needs no sum across
//! lanes, and keys and values are read where they lie. Keys that a whole block cannot see are skipped.

mod backward;
mod forward;
mod scores;

use crate::operation::Zeros;
use crate::simd::with_simd;
use crate::{Layout, Operation, Setting};

/// The operands of attention, in the order in which a run gets them.
#[derive(Clone, Debug)]
pub struct Attention {
    /// `[queries, width]`.
    pub query: Layout,
    /// `[keys, width]`.
    pub key: Layout,
    /// `[keys, columns]`.
    pub value: Layout,
    /// `[queries, keys]`, and the same for every key.
    pub scale: Layout,
    /// `[queries, keys]`. It hides a key where it is false or `-inf`, and is otherwise added.
    pub mask: Option<Layout>,
    /// Whether query `i` sees only the keys up to `i`. There is then no mask.
    pub is_causal: bool,
}

/// The positions of the operands.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const SCALE: usize = 3;
const MASK: usize = 4;

impl Attention {
    /// The operation that gives `output`, whose rows must be contiguous.
    pub fn output(self, output: Layout, setting: Setting) -> Box<dyn Operation> {
        if output.len() == 0 || self.keys() == 0 {
            return Zeros::like([&output]);
        }
        with_simd!(setting.vectors, output.element, |S| {
            Box::new(forward::Forward::<S>::new(self, output, setting))
        })
    }

    /// The operation that gives some of the `gradients` of the query, the key and the value. Their rows
    /// must be contiguous. Its last operand is the output's `cotangent`.
    pub fn gradients(
        self,
        cotangent: Layout,
        gradients: [Option<Layout>; 3],
        setting: Setting,
    ) -> Box<dyn Operation> {
        if cotangent.len() == 0 || self.keys() == 0 {
            return Zeros::like(gradients.iter().flatten());
        }
        with_simd!(setting.vectors, cotangent.element, |S| {
            Box::new(backward::Backward::<S>::new(self, cotangent, gradients, setting))
        })
    }

    fn queries(&self) -> usize {
        self.query.size(0)
    }

    fn keys(&self) -> usize {
        self.key.size(0)
    }

    fn width(&self) -> usize {
        self.query.size(1)
    }

    fn columns(&self) -> usize {
        self.value.size(1)
    }

    /// About how many pairs of a query and a key are not skipped.
    fn pairs(&self) -> usize {
        let all = crate::scratch::product(&[self.query.batch.len(), self.queries(), self.keys()]);
        if self.is_causal { all / 2 } else { all }
    }
}
