//! The function under test, and how two runs of it are compared.

use cranegrad_ir::{CallKind, Graph, passes};

use super::leaf::{Leaf, Noise};
use super::precision::Precision;
use super::{Comparison, Discrepancy, GradcheckOptions};
use crate::error::{ErrorKind, Result};
use crate::tensor::tree;
use crate::{Tensor, jit, vjp};

pub(in crate::testing) type Leaves = Vec<Tensor>;
pub(in crate::testing) type Function<'a> = dyn Fn(&Leaves) -> Result<Leaves> + 'a;

/// What a run gives: a gradient for each input, and then the outputs.
pub(in crate::testing) type Run<'a> = dyn Fn(&Point) -> Result<Vec<Leaf>> + 'a;

/// How many nearby points show what rounding can do to a result.
const NEIGHBOURS: usize = 24;

#[derive(Clone, Copy)]
pub(in crate::testing) struct Subject<'a> {
    pub function: &'a Function<'a>,
    /// The name of each input.
    pub names: &'a [String],
    pub options: GradcheckOptions,
}

/// The inputs of a run, and a cotangent for each output.
#[derive(Clone)]
pub(in crate::testing) struct Point {
    pub inputs: Vec<Leaf>,
    pub cotangents: Vec<Leaf>,
    /// That of the narrowest float that the function computes with.
    pub precision: Precision,
}

/// What a trace shows of the function.
pub(in crate::testing) struct Traits {
    pub graph: Graph,
    pub writes_inputs: bool,
}

impl Traits {
    pub fn has_opaque_ops(&self) -> bool {
        self.graph.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. }))
    }

    pub fn has_custom_ops(&self) -> bool {
        self.graph.has_call(&|call| matches!(call.kind, CallKind::Traced { outputs: 1.., .. }))
    }
}

impl Point {
    pub fn tensors(&self) -> Result<(Leaves, Leaves)> {
        Ok((Leaf::tensors(&self.inputs)?, Leaf::tensors(&self.cotangents)?))
    }

    /// This point, with its trainable inputs and its cotangents [moved](Leaf::moved).
    pub fn moved(&self, amount: f64, noise: &mut Noise) -> Point {
        let mut moved =
            |x: &Leaf| if x.is_trainable() { x.moved(amount, noise) } else { x.clone() };
        let inputs = self.inputs.iter().map(&mut moved).collect();
        Point { inputs, cotangents: self.cotangents.iter().map(moved).collect(), ..*self }
    }
}

/// The gradients and then the outputs of `function`.
pub(in crate::testing) fn pull_back(
    function: &Function,
    (inputs, cotangents): (&Leaves, &Leaves),
) -> Result<Leaves> {
    let (outputs, pullback) = vjp(inputs, function)?;
    let cotangents = cotangents.iter().zip(&outputs).map(|(own, output)| own.to(output.dtype()));
    Ok([pullback.call(&cotangents.collect::<Result<_>>()?)?, outputs].concat())
}

impl Subject<'_> {
    /// The function, on copies that it may write to.
    pub fn on_copies(&self, inputs: &Leaves) -> Result<Leaves> {
        (self.function)(&tree::map(inputs, |x| Ok(x.copied()?.marked_like(x)))?)
    }

    pub fn traits(&self, inputs: &[Leaf]) -> Result<Traits> {
        let tensors = Leaf::tensors(inputs)?;
        let graph = match jit(self.function).graph(&tensors) {
            // A number cannot be written, but its copy can.
            Err(error) if error.kind() == ErrorKind::Alias => {
                let graph = jit(|inputs: &Leaves| self.on_copies(inputs)).graph(&tensors)?;
                return Ok(Traits { graph, writes_inputs: true });
            }
            graph => graph?,
        };
        Ok(Traits { writes_inputs: !passes::written_params(&graph).is_empty(), graph })
    }

    pub fn outputs(&self, inputs: &[Leaf]) -> Result<Vec<Leaf>> {
        Leaf::all_of(&jit(|inputs: &Leaves| self.on_copies(inputs)).call(&Leaf::tensors(inputs)?)?)
    }

    /// `inputs`, with random cotangents. None is near 0, but that of an infinite output is 0.
    pub fn point(&self, inputs: Vec<Leaf>) -> Result<Point> {
        let mut noise = Noise::new(self.options.seed);
        let mut weight = |output: f64| {
            let signed = noise.next() / 2.0;
            if output.is_infinite() { 0.0 } else { signed + signed.signum() }
        };
        let outputs = self.outputs(&inputs)?;
        let cotangents = outputs.iter().map(|y| y.map(y.dtype(), |_, y| weight(y))).collect();
        let precision = Precision::within(&self.traits(&inputs)?.graph, &inputs, &outputs);
        Ok(Point { inputs, cotangents, precision })
    }

    /// The function in `jit` on separate, row-major tensors, which other runs are compared with.
    pub fn plain(&self) -> impl Fn(&Point) -> Result<Vec<Leaf>> {
        let compiled = jit(|args: (&Leaves, &Leaves)| pull_back(&|x| self.on_copies(x), args));
        move |point| {
            let (inputs, cotangents) = point.tensors()?;
            Leaf::all_of(&compiled.call((&inputs, &cotangents))?)
        }
    }

    /// Checks that `found` is what `reference` gives at `point`, as nearly as rounding lets it be. A
    /// gradient that is frozen in `found` is left out.
    pub fn compare(
        &self,
        (comparison, conditions): (Comparison, &str),
        (reference, point): (&Run, &Point),
        found: &[Leaf],
    ) -> Result<()> {
        let expected = reference(point)?;
        let count = point.inputs.len();
        let overflows =
            |(wanted, own): (&Leaf, &Leaf)| wanted.scale() > own.dtype().limits().largest;
        // The gradient of an output that has overflowed means nothing.
        let first = if expected.iter().zip(found).skip(count).any(overflows) { count } else { 0 };
        let mut spreads = None;
        // The outputs come first, since a fault there spoils the gradients too.
        for leaf in (count..expected.len()).chain(first..count) {
            let (wanted, own) = (&expected[leaf], &found[leaf]);
            if leaf < count && !own.is_trainable() {
                continue;
            }
            let scale = wanted.scale();
            for (element, pair) in
                wanted.numbers().zip(own.numbers()).map(<[f64; 2]>::from).enumerate()
            {
                let agree = |spread: f64| match own.dtype().is_float() {
                    true => {
                        self.agree(pair, point.precision.margin(pair[0], scale) + spread)
                            || (pair[0].abs() > own.dtype().limits().largest
                                && pair[0] * pair[1] > 0.0)
                    }
                    false => (pair[0] - pair[1]).abs() <= spread,
                };
                if agree(0.0) {
                    continue;
                }
                let spreads =
                    spreads.get_or_insert_with(|| self.spreads(reference, point, &expected));
                if !agree(spreads[leaf][element]) {
                    let discrepancy =
                        self.discrepancy(comparison, 1, (leaf, element), own.dims(), pair);
                    return Err(
                        Discrepancy { conditions: conditions.into(), ..discrepancy }.into_error()
                    );
                }
            }
        }
        Ok(())
    }

    /// How far each element of `expected` moves if the point does, by as much as rounding errors add up
    /// to. That is far where the function is ill-conditioned, or at a kink.
    fn spreads(&self, reference: &Run, point: &Point, expected: &[Leaf]) -> Vec<Vec<f64>> {
        let mut spreads =
            Vec::from_iter(expected.iter().map(|x| vec![0.0_f64; x.numbers().count()]));
        let mut noise = Noise::new(!self.options.seed);
        for _ in 0..NEIGHBOURS {
            let Ok(nearby) = reference(&point.moved(point.precision.error(), &mut noise)) else {
                continue;
            };
            for ((spreads, here), there) in spreads.iter_mut().zip(expected).zip(&nearby) {
                for ((spread, a), b) in spreads.iter_mut().zip(here.numbers()).zip(there.numbers())
                {
                    *spread = if (a - b).is_finite() { spread.max((a - b).abs()) } else { *spread };
                }
            }
        }
        spreads
    }

    pub fn agree(&self, [a, b]: [f64; 2], rounding: f64) -> bool {
        let GradcheckOptions { relative, absolute, .. } = self.options;
        let margin = relative * a.abs().max(b.abs()) + absolute + rounding;
        a == b || (a.is_nan() && b.is_nan()) || ((a - b).is_finite() && (a - b).abs() <= margin)
    }

    /// The report on one element of a leaf with these `dims`, when derivatives of this `order` are
    /// checked. Leaves are numbered through the inputs, and then through the outputs.
    pub fn discrepancy(
        &self,
        comparison: Comparison,
        order: usize,
        (leaf, mut number): (usize, usize),
        dims: &[usize],
        [expected, found]: [f64; 2],
    ) -> Discrepancy {
        let mut element = dims.to_vec();
        for size in element.iter_mut().rev() {
            (*size, number) = (number % *size, number / *size);
        }
        let (order, name) = match self.names.get(leaf) {
            Some(name) => (order, name.clone()),
            None => (order - 1, format!("output {}", leaf - self.names.len())),
        };
        Discrepancy { comparison, order, name, element, expected, found, conditions: String::new() }
    }
}
