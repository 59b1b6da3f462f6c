//! How exactly a function computes.

use cranegrad_ir::Graph;
use cranegrad_ir::passes::{InlineCalls, Pass};

use super::leaf::Leaf;
use crate::DType;

#[derive(Clone, Copy)]
pub(in crate::testing) struct Precision {
    /// The narrowest float on the way from the trainable inputs to the outputs.
    pub dtype: DType,
    /// The largest magnitudes among those inputs, and among the outputs.
    input_scale: f64,
    output_scale: f64,
}

impl Precision {
    /// That of a function with this `graph`, whose first parameters are `inputs`.
    pub fn within(graph: &Graph, inputs: &[Leaf], outputs: &[Leaf]) -> Precision {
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
        let scale = |all: &[Leaf]| {
            all.iter().filter(|x| x.is_trainable()).map(Leaf::scale).fold(0.0, f64::max)
        };
        let finest = Precision {
            dtype: DType::F64,
            input_scale: scale(inputs),
            output_scale: scale(outputs),
        };
        graph
            .values()
            .filter(|x| varies[x.index()])
            .map(|x| graph.ty(x).dtype)
            .fold(finest, Precision::at_most)
    }

    /// This precision, or that of `dtype` if it is coarser.
    pub fn at_most(self, dtype: DType) -> Precision {
        if dtype.limits().epsilon > self.epsilon() { Precision { dtype, ..self } } else { self }
    }

    pub fn is_f64(self) -> bool {
        self.dtype == DType::F64
    }

    pub fn is_narrow(self) -> bool {
        self.dtype != self.dtype.widened()
    }

    pub fn epsilon(self) -> f64 {
        self.dtype.limits().epsilon
    }

    /// What the roundings of a whole function may add up to, relative to its values. A narrow float has
    /// few digits to spare, and its sums are taken in `f32`.
    pub fn error(self) -> f64 {
        self.epsilon() * if self.is_narrow() { 3.0 } else { 128.0 }
    }

    /// How far an element near `value` may be off, in a tensor whose largest is `scale`.
    pub fn margin(self, value: f64, scale: f64) -> f64 {
        // Larger terms may have cancelled in it: outputs, as in `1 - tanh²`, or inputs, as in `lse - z`.
        let outputs = self.output_scale.min(1.0) / 4.0;
        let inputs =
            4.0 * self.dtype.widened().limits().epsilon * self.input_scale.clamp(1.0, 100.0);
        if value.is_finite() {
            self.error() * (value.abs() + scale + outputs) + inputs
        } else {
            0.0
        }
    }
}
