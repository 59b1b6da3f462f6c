//! The op in each way that the engine may run it, on one set of sizes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::OpCheck;
use crate::error::Result;
use crate::testing::Comparison;
use crate::testing::gradcheck::{Leaf, Leaves, Noise, Point, Subject, failed, pull_back};
use crate::transforms::custom::{Context, CustomOp, Direction, Opaque, call_shared};
use crate::{Backend, Tensor, backward, jit, vmap};

const EXAMPLES: usize = 3;

impl OpCheck<'_> {
    /// A call gives the same again, after one on other values.
    pub fn repeated(&self, point: &Point) -> Result<()> {
        let plain = self.subject.plain();
        let first = plain(point)?;
        // The op need not accept those values.
        let _ = plain(&point.moved(-0.9, &mut Noise::new(0)));
        let is_pure = !self.subject.traits(&point.inputs)?.graph.has_effects();
        let conditions =
            if is_pure { "although it is pure, when called again" } else { "when called again" };
        let earlier = |_: &Point| Ok(first.clone());
        self.subject.compare(
            (Comparison::EarlierCall, conditions),
            (&earlier, point),
            &plain(point)?,
        )
    }

    pub fn by_tape_and_split(&self, point: &Point) -> Result<()> {
        let (subject, plain) = (&self.subject, self.subject.plain());
        let by_tape = || {
            let (inputs, cotangents) = point.tensors()?;
            let leaf = |x: &Tensor| if x.is_trainable() { x.with_grad() } else { Ok(x.clone()) };
            let leaves = inputs.iter().map(leaf).collect::<Result<Leaves>>()?;
            let outputs = subject.on_copies(&leaves)?;
            backward(&outputs, &cotangents)?;
            let gradient = |x: &Tensor| Ok(x.grad().unwrap_or(x.full_like(0)?).marked_like(x));
            Ok([leaves.iter().map(gradient).collect::<Result<_>>()?, outputs].concat())
        };
        let split = || {
            let (inputs, cotangents) = point.tensors()?;
            let (outputs, pullback) =
                jit(|inputs: &Leaves| subject.on_copies(inputs)).vjp(&inputs)?;
            Ok([pullback.call(&cotangents)?, outputs].concat())
        };
        let ways: [(_, &dyn Fn() -> Result<Leaves>); 2] =
            [("by tape", &by_tape), ("split", &split)];
        for (conditions, run) in ways {
            let found = run()
                .and_then(|all| Leaf::all_of(&all))
                .map_err(|error| failed(conditions, error))?;
            subject.compare((Comparison::Jit, conditions), (&plain, point), &found)?;
        }
        Ok(())
    }

    pub fn is_routed(&self, inputs: &[Leaf]) -> Result<bool> {
        let inputs = Leaf::tensors(inputs)?;
        let route = |direction| Ok(self.op.route(direction, &inputs)?.is_some());
        Ok(route(Direction::Forward)? || route(Direction::Backward)?)
    }

    /// Compares the routes that `point` takes with the others, and says whether the op's own work was one.
    pub fn routes(&self, point: &Point) -> Result<bool> {
        if !self.is_routed(&point.inputs)? {
            return Ok(false);
        }
        let found = self.subject.plain()(point)?;
        let interpreted =
            jit(|args: (&Leaves, &Leaves)| pull_back(&|x| self.subject.on_copies(x), args));
        let interpreted = interpreted.backend(Backend::Interpreter);
        let by_interpreter = |point: &Point| {
            let (inputs, cotangents) = point.tensors()?;
            Leaf::all_of(&interpreted.call((&inputs, &cotangents))?)
        };
        let conditions = format!("on its route in {}", point.precision.dtype);
        self.subject.compare(
            (Comparison::Interpreter, &conditions),
            (&by_interpreter, point),
            &found,
        )?;

        let unrouted: Arc<dyn CustomOp> = Arc::new(Unrouted(self.op.clone()));
        let function = &|inputs: &Leaves| call_shared(unrouted.clone(), inputs);
        let subject = Subject { function, ..self.subject };
        let own = subject.plain();
        // An op that only picks routes may have no work of its own.
        let expected = catch_unwind(AssertUnwindSafe(|| own(point).ok())).ok().flatten();
        let is_comparable =
            expected.is_some_and(|all| all.iter().map(Leaf::dims).eq(found.iter().map(Leaf::dims)));
        if is_comparable {
            subject.compare((Comparison::Unrouted, &conditions), (&own, point), &found)?;
        }
        Ok(is_comparable)
    }

    /// Compares `vmap` with a loop, and says whether the op can be mapped.
    pub fn mapped(&self, point: &Point) -> Result<bool> {
        let (subject, plain, count) = (&self.subject, self.subject.plain(), point.inputs.len());
        let is_pure = !subject.traits(&point.inputs)?.graph.has_effects();
        let mut noise = Noise::new(1);
        let examples = [(); EXAMPLES].map(|()| point.moved(-0.5, &mut noise));
        if examples.iter().any(|example| plain(example).is_err()) {
            return Ok(false);
        }
        let tensors = Vec::from_iter((0..count).filter(|&input| !point.inputs[input].marks.weak));
        let (first, rest) = tensors.split_at(1.min(tensors.len()));
        let choices: &[&[usize]] =
            if rest.is_empty() { &[first] } else { &[&tensors, first, rest] };
        for &batched in choices {
            let with_shared = |example: &Point| {
                let own = |at: usize| {
                    if batched.contains(&at) { example } else { point }.inputs[at].clone()
                };
                Point { inputs: (0..count).map(own).collect(), ..example.clone() }
            };
            let examples = examples.each_ref().map(with_shared);
            let names =
                Vec::from_iter(batched.iter().map(|&at| format!("`{}`", subject.names[at])));
            let conditions = format!("under `vmap` over {}", names.join(", "));
            let found = match self.over_a_batch(&examples, batched) {
                Err(_) if !is_pure && !self.has_vmap_rule(&examples) => return Ok(false),
                found => found.map_err(|error| failed(&conditions, error))?,
            };
            for (number, (example, found)) in examples.iter().zip(found).enumerate() {
                let conditions = format!("{conditions}, in example {number}");
                subject.compare((Comparison::Loop, &conditions), (&plain, example), &found)?;
            }
        }
        Ok(true)
    }

    fn has_vmap_rule(&self, examples: &[Point]) -> bool {
        let batch = stacked(examples, |example| &example.inputs);
        batch.is_ok_and(|batch| !matches!(self.op.vmap(&batch), Ok(None)))
    }

    /// The gradients and outputs of each example, by one `vmap` over the inputs at `batched`. An op that is
    /// not pure can be mapped only forwards, so its gradients are left out.
    fn over_a_batch(&self, examples: &[Point], batched: &[usize]) -> Result<Vec<Vec<Leaf>>> {
        let is_pure = !self.subject.traits(&examples[0].inputs)?.graph.has_effects();
        let mapped = jit(|(shared, batch, cotangents): (&Leaves, &Leaves, &Leaves)| {
            let batch = Vec::from_iter(batched.iter().map(|&at| batch[at].clone()));
            vmap(&(batch, cotangents.clone()), |(own, cotangents)| {
                let mut inputs = shared.clone();
                batched.iter().zip(own).for_each(|(&at, x)| inputs[at] = x.clone());
                if is_pure {
                    return pull_back(&|x| self.subject.on_copies(x), (&inputs, cotangents));
                }
                let left_out = inputs.iter().map(|x| x.frozen(true));
                Ok(left_out.chain(self.subject.on_copies(&inputs)?).collect())
            })
        });
        let (inputs, cotangents) =
            (stacked(examples, |own| &own.inputs)?, stacked(examples, |own| &own.cotangents)?);
        let results = mapped.call((&Leaf::tensors(&examples[0].inputs)?, &inputs, &cotangents))?;
        let example = |number: usize| {
            let rows = results.iter().map(|all| Ok(all.select(0, number)?.marked_like(all)));
            Leaf::all_of(&rows.collect::<Result<Leaves>>()?)
        };
        (0..examples.len()).map(example).collect()
    }
}

/// Each of the leaves that `part` picks, with a leading dim for the examples.
fn stacked(examples: &[Point], part: fn(&Point) -> &[Leaf]) -> Result<Leaves> {
    let rows = examples.iter().map(|own| Leaf::tensors(part(own))).collect::<Result<Vec<_>>>()?;
    let stack = |at: usize| {
        Ok(Tensor::stack(rows.iter().map(|row| &row[at]), 0)?.frozen(rows[0][at].is_frozen()))
    };
    (0..rows[0].len()).map(stack).collect()
}

/// An op that does its own work in both directions.
struct Unrouted(Arc<dyn CustomOp>);

impl CustomOp for Unrouted {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.forward(inputs)
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.0.backward(context, grads)
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        self.0.save(context, inputs, outputs)
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        self.0.opaque(inputs)
    }
}
