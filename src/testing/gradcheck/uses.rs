//! Other ways to call a function, which must give what the plain one does.

use super::Comparison;
use super::leaf::{Layout, Leaf, Noise};
use super::subject::{Leaves, Point, Run, Subject, pull_back};
use crate::error::{Error, ErrorKind, Result};
use crate::{jit, vjp};

/// Up to so many inputs, each is tried as the only one that needs a gradient.
const FEW_INPUTS: usize = 4;

impl Subject<'_> {
    /// Runs each that suits the function, and gives how many layouts were among them.
    pub fn check_uses(&self, point: &Point) -> Result<usize> {
        let (plain, traits) = (self.plain(), self.traits(&point.inputs)?);
        if traits.has_custom_ops() {
            self.check_fewer_gradients(&plain, point)?;
            self.check_interleaved(&plain, point)?;
        }
        // It would get copies, in which no layout survives.
        if traits.writes_inputs { Ok(0) } else { self.check_layouts(&plain, point) }
    }

    fn check_fewer_gradients(&self, plain: &Run, point: &Point) -> Result<()> {
        let trainable =
            Vec::from_iter((0..point.inputs.len()).filter(|&at| point.inputs[at].is_trainable()));
        let groups = if trainable.len() <= FEW_INPUTS { trainable.len() } else { 2 };
        for group in (0..groups).filter(|_| groups > 1) {
            let (mut fewer, mut names) = (point.clone(), Vec::new());
            for (number, &input) in trainable.iter().enumerate() {
                fewer.inputs[input].marks.frozen = number % groups != group;
                names
                    .extend((number % groups == group).then(|| format!("`{}`", self.names[input])));
            }
            let conditions = format!("with a gradient only for {}", names.join(", "));
            let found = plain(&fewer).map_err(|error| failed(&conditions, error))?;
            self.compare((Comparison::AllGradients, &conditions), (plain, point), &found)?;
        }
        Ok(())
    }

    /// A layer that is used twice has a second forward before the first one's backward.
    fn check_interleaved(&self, plain: &Run, point: &Point) -> Result<()> {
        let other = point.moved(-0.9, &mut Noise::new(self.options.seed));
        if plain(&other).is_err() {
            return Ok(());
        }
        let nested =
            jit(|((inputs, cotangents), other): (&(Leaves, Leaves), &(Leaves, Leaves))| {
                let (outputs, pullback) = vjp(inputs, |inputs| self.on_copies(inputs))?;
                let inner = pull_back(&|inputs| self.on_copies(inputs), (&other.0, &other.1))?;
                Ok(([pullback.call(cotangents)?, outputs].concat(), inner))
            });
        let conditions = "with another call between forward and backward";
        let found = nested.call((&point.tensors()?, &other.tensors()?));
        let found = Leaf::all_of(&found.map_err(|error| failed(conditions, error))?.0)?;
        self.compare((Comparison::LoneCall, conditions), (plain, point), &found)
    }

    fn check_layouts(&self, plain: &Run, point: &Point) -> Result<usize> {
        let compiled = jit(|args: (&Leaves, &Leaves)| pull_back(self.function, args));
        let count = point.inputs.len();
        let mut tried = 0;
        for (leaves, layouts) in arrangements(point)? {
            let (inputs, cotangents) = leaves.split_at(count);
            let own = Point { inputs: inputs.to_vec(), cotangents: cotangents.to_vec(), ..*point };
            // Other values may lie outside the function's domain.
            if plain(&own).is_err() {
                continue;
            }
            let (mut tensors, mut conditions) = (Leaves::new(), Vec::new());
            for (at, (leaf, place)) in leaves.iter().zip(layouts).enumerate() {
                let name = |at: usize| match self.names.get(at) {
                    Some(name) => format!("`{name}`"),
                    None => format!("cotangent {}", at - count),
                };
                tensors.push(match place {
                    Place::Own(layout) => leaf.tensor(layout)?,
                    Place::SameAs(earlier) => tensors[earlier].clone().with_marks(leaf.marks),
                });
                conditions.extend(match place {
                    Place::Own(_) if tensors[at].is_contiguous() => None,
                    Place::Own(layout) => Some(format!(
                        "{} has the strides {:?}",
                        name(at),
                        layout.strides(leaf.dims())
                    )),
                    Place::SameAs(earlier) => Some(format!("{} is {}", name(at), name(earlier))),
                });
            }
            if conditions.is_empty() {
                continue;
            }
            let conditions = format!("where {}", conditions.join(" and "));
            let cotangents = tensors.split_off(count);
            match compiled.call((&tensors, &cotangents)) {
                // As in PyTorch, a function may rightly refuse to view or to write such a tensor.
                Err(error) if error.op() == Some("view") || error.kind() == ErrorKind::Alias => {
                    continue;
                }
                Err(error) => return Err(failed(&conditions, error)),
                Ok(found) => self.compare(
                    (Comparison::RowMajor, &conditions),
                    (plain, &own),
                    &Leaf::all_of(&found)?,
                )?,
            }
            tried += 1;
        }
        Ok(tried)
    }
}

/// Where an input or a cotangent lies.
#[derive(Clone, Copy)]
enum Place {
    Own(Layout),
    /// It is the tensor at this earlier position.
    SameAs(usize),
}

/// The inputs and then the cotangents, in several ways. Expanding and aliasing change their values.
fn arrangements(point: &Point) -> Result<Vec<(Vec<Leaf>, Vec<Place>)>> {
    let leaves = [&point.inputs[..], &point.cotangents].concat();
    let mut all = Vec::new();
    // Neighbours differ, in case a kernel reads one by the strides of another.
    let strided = [Layout::RowMajor, Layout::ColumnMajor, Layout::Spread];
    for turn in 0..strided.len() {
        let places = (0..leaves.len()).map(|at| Place::Own(strided[(at + turn) % strided.len()]));
        all.push((leaves.clone(), places.collect()));
    }
    for is_first in [true, false] {
        let expanded = |(at, leaf): (usize, &Leaf)| {
            let mut long = (0..leaf.dims().len()).filter(|&dim| leaf.dims()[dim] > 1);
            let layout = match (
                at < point.inputs.len(),
                if is_first { long.next() } else { long.next_back() },
            ) {
                (_, None) => Layout::RowMajor,
                _ if !leaf.dtype().is_float() => Layout::RowMajor,
                // The cotangent of what is only summed is one number.
                (false, _) if is_first => Layout::Expanded(u32::MAX),
                (_, Some(dim)) => Layout::Expanded(1 << dim),
            };
            let repeated =
                leaf.picked(leaf.dims(), |dim, at| if layout.expands(dim) { 0 } else { at })?;
            Ok((repeated, Place::Own(layout)))
        };
        all.push(leaves.iter().enumerate().map(expanded).collect::<Result<_>>()?);
    }
    let aliased = |(at, leaf): (usize, &Leaf)| {
        let is_alike =
            |x: &Leaf| x.dtype().is_float() && x.dtype() == leaf.dtype() && x.dims() == leaf.dims();
        match leaves[..at].iter().position(is_alike) {
            Some(first) => (
                leaf.map(leaf.dtype(), |at, _| leaves[first].values.elements()[at].to_f64()),
                Place::SameAs(first),
            ),
            None => (leaf.clone(), Place::Own(Layout::RowMajor)),
        }
    };
    all.push(leaves.iter().enumerate().map(aliased).collect());
    Ok(all)
}

/// `error`, which the plain call does not give.
pub(in crate::testing) fn failed(conditions: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{conditions}, it fails: {error}")).named("gradcheck")
}
