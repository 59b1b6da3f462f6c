//! Refusing parameters that share elements.
//!
//! Each leaf gets its own partial derivative and its own update, so a step would untie them. Whether
//! they were meant to stay tied, or only to start equal, cannot be told.

use std::collections::BTreeMap;

use cranegrad_ir::{Op, Shape, Size, strides};
use indexmap::IndexMap;

use crate::error::{Result, error};
use crate::tensor::trace;
use crate::tensor::tree::Visitor;
use crate::{Tensor, Tree};

/// Fails if two trainable `leaves` of `params` share an element, or came from one tensor by `with_grad`.
pub(super) fn check_untied(params: &impl Tree, leaves: &[Tensor]) -> Result<()> {
    let Some((first, second)) = first_tie(leaves) else { return Ok(()) };
    let named = Visitor::naming(|visitor| visitor.field(&"params", |own| params.visit(own)));
    let paths = named.names.unwrap_or_default().leaves;
    Err(error!(
        Alias,
        "`{}` and `{}` are the same tensor, or overlapping views of one: to tie them, hold it \
         once and use it twice; to train them apart, give one `copied()`",
        paths[first],
        paths[second]
    ))
}

fn first_tie(leaves: &[Tensor]) -> Option<(usize, usize)> {
    let (mut sharers, mut sources) = (IndexMap::<_, Vec<usize>>::new(), BTreeMap::new());
    for (number, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.is_trainable()) {
        let source = leaf.leaf().map(|own| own.source.identity());
        if let Some(earlier) = source.and_then(|source| sources.insert(source, number)) {
            return Some((earlier, number));
        }
        sharers.entry(outermost(leaf).0.identity()).or_default().push(number);
    }
    for numbers in sharers.values().filter(|numbers| numbers.len() > 1) {
        let all: Vec<_> = numbers.iter().map(|&number| Footprint::of(&leaves[number])).collect();
        for (later, own) in all.iter().enumerate() {
            if let Some(earlier) = all[..later].iter().position(|other| other.overlaps(own)) {
                return Some((numbers[earlier], numbers[later]));
            }
        }
    }
    None
}

/// Where a tensor's elements lie in their root. All its sizes are constants.
struct Footprint {
    start: i64,
    shape: Shape,
    strides: Shape,
}

impl Footprint {
    fn of(tensor: &Tensor) -> Footprint {
        let symbols = trace::current_symbols();
        let mut fixed = |size: &Size| trace::Size::new(size.clone(), symbols.as_ref()).get().into();
        let (root, views) = outermost(tensor);
        let mut own = Footprint {
            start: 0,
            shape: root.ty().shape.iter().map(&mut fixed).collect(),
            strides: root.strides().iter().map(&mut fixed).collect(),
        };
        for view in views.iter().map(|view| view.map_sizes(&mut fixed)) {
            // A view that strides cannot express may reach all that its base does.
            let Some(strides) = strides::of_view(&view, &own.shape, &own.strides, &Size::eq) else {
                break;
            };
            if let Op::Slice { dim, start, .. } = &view {
                own.start += start.constant() * own.strides[*dim].constant();
            }
            own.shape = view.view_shape(&own.shape);
            own.strides = strides;
        }
        own
    }

    /// Whether the two, which are in one storage, have an element in common.
    fn overlaps(&self, other: &Footprint) -> bool {
        if self.shape.iter().chain(&other.shape).any(|size| *size == 0) {
            return false;
        }
        // For each stride, how many steps `self` can be behind `other`, and how many ahead.
        let mut leads = BTreeMap::<i64, (i64, i64)>::new();
        self.steps().for_each(|(stride, steps)| leads.entry(stride).or_default().1 += steps);
        other.steps().for_each(|(stride, steps)| leads.entry(stride).or_default().0 += steps);
        can_cover(other.start - self.start, &Vec::from_iter(leads))
    }

    /// The stride of each dim that moves, and how many steps can be taken along it.
    fn steps(&self) -> impl Iterator<Item = (i64, i64)> {
        let dims = self.strides.iter().zip(&self.shape);
        let steps = dims.map(|(stride, size)| (stride.constant(), size.constant() - 1));
        steps.filter(|&(stride, steps)| stride > 0 && steps > 0)
    }
}

/// The root of `tensor`, looking through a trace's parameters to their arguments, and the views
/// that lead from it.
fn outermost(tensor: &Tensor) -> (Tensor, Vec<Op>) {
    let (root, views) = match trace::argument_of(tensor.root()) {
        Some(argument) => outermost(&argument),
        None => (tensor.root().clone(), Vec::new()),
    };
    (root, [views, tensor.view_ops()].concat())
}

/// Whether steps within `leads`, which are in the order of their strides, can add up to `distance`.
fn can_cover(distance: i64, leads: &[(i64, (i64, i64))]) -> bool {
    let Some((&(stride, (behind, ahead)), rest)) = leads.split_last() else { return distance == 0 };
    let rest_behind: i64 = rest.iter().map(|(stride, (behind, _))| stride * behind).sum();
    let rest_ahead: i64 = rest.iter().map(|(stride, (_, ahead))| stride * ahead).sum();
    let fewest = (distance - rest_ahead).div_euclid(stride).max(-behind);
    let most = (distance + rest_behind).div_euclid(stride).min(ahead);
    (fewest..=most).any(|steps| can_cover(distance - steps * stride, rest))
}
