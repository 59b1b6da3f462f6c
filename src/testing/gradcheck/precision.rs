//! How exactly a function computes.

use cranegrad_ir::Graph;
use cranegrad_ir::passes::{InlineCalls, Pass};

use super::leaf::Leaf;
use crate::DType;

/// The narrowest float on the way from the trainable inputs to the outputs.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::testing) struct Precision(pub DType);

impl Precision {
    /// That of a function with this `graph`, whose first parameters are `inputs`.
    pub fn within(graph: &Graph, inputs: &[Leaf]) -> Precision {
        let inlined = InlineCalls.run(graph);
        let graph = inlined.as_ref().unwrap_or(graph);
        let mut varies = vec![false; graph.value_count()];
        for (param, input) in graph.params().iter().zip(inputs) {
            varies[param.index()] = input.is_trainable();
        }
        for inst in graph.insts() {
            // What is made from a comparison or an index has no digits to lose.
            let reads_a_float = inst.operands.iter().any(|x| varies[x.index()]);
            for &result in &inst.results {
                varies[result.index()] = reads_a_float && graph.ty(result).dtype.is_float();
            }
        }
        let dtypes =
            graph.values().filter(|x| varies[x.index()]).map(|x| Precision(graph.ty(x).dtype));
        dtypes.fold(Precision(DType::F64), Precision::coarser)
    }

    pub fn coarser(self, other: Precision) -> Precision {
        if other.epsilon() > self.epsilon() { other } else { self }
    }

    pub fn is_f64(self) -> bool {
        self.0 == DType::F64
    }

    pub fn epsilon(self) -> f64 {
        self.0.limits().epsilon
    }

    /// What the roundings of a whole function may add up to, relative to its values. A narrow float has
    /// few digits to spare, and its sums are taken in `f32`.
    pub fn error(self) -> f64 {
        self.epsilon() * if self.0 == self.0.widened() { 128.0 } else { 3.0 }
    }

    /// How far an element near `value` may be off, in a tensor whose largest is `scale`. Terms of that
    /// size, or of a cotangent's, may have cancelled in it.
    pub fn margin(self, value: f64, scale: f64) -> f64 {
        if value.is_finite() { self.error() * (value.abs() + scale + 0.25) } else { 0.0 }
    }
}
