//! Work outside any trace. It waits until data is read, so that it can be fused, and then goes the
//! way of a traced program: into a graph, through the compiler, and into a cache.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use cranegrad_ir::{Builder, Graph, Op, Origin, Value};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::data::static_dims;
use super::{Source, Tensor};
use crate::cache::Cache;
use crate::error::{IrResult, Result};
use crate::memory::{Array, Layout, lock};
use crate::program::{Backend, Program};

/// How far a thread's clock may run past a deferred operation before a use of it forces it. This
/// bounds the size of a deferred graph, and the memory that it keeps alive.
const MAX_AGE: u64 = 4096;
const BYTES_PER_TICK: usize = 64 << 10;

thread_local! {
    /// Ticks once for each deferred operation, and as data is allocated.
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

static PROGRAMS: Cache<(Graph, Vec<Layout>, Program)> = Cache::new(256);

/// An array, or until it is known, the recipe for it.
pub(crate) struct Deferred {
    array: OnceLock<Array>,
    recipe: Mutex<Option<Arc<Recipe>>>,
    /// When the oldest operation that this one waits for was deferred.
    since: u64,
}

struct Recipe {
    op: Op,
    operands: SmallVec<[Tensor; 2]>,
    origin: Option<Origin>,
}

pub(super) fn note_allocation(bytes: usize) {
    CLOCK.set(CLOCK.get() + (bytes / BYTES_PER_TICK) as u64);
}

/// The tensor `op(operands)`, checked now and computed later.
pub(crate) fn defer(origin: Option<Origin>, op: Op, operands: &[&Tensor]) -> Result<Tensor> {
    let types: SmallVec<[_; 3]> = operands.iter().map(|operand| operand.ty()).collect();
    let ty = op.infer(&types).lift()?.result;
    let dims = static_dims(&ty)?;
    if let Some(view) = operands.first().and_then(|x| x.known_array()?.view(&op, dims)) {
        return Ok(Tensor::from_source(ty, Source::Stored(view)));
    }

    let now = CLOCK.replace(CLOCK.get() + 1);
    let since =
        operands.iter().filter_map(|x| x.waiting()).map(|work| work.since).fold(now, u64::min);
    let recipe = Recipe { op, operands: operands.iter().copied().cloned().collect(), origin };
    let work = Deferred { array: OnceLock::new(), recipe: Mutex::new(Some(recipe.into())), since };
    let tensor = Tensor::from_source(ty, Source::Deferred(work));
    if now - since > MAX_AGE {
        tensor.array()?;
    }
    Ok(tensor)
}

/// Computes whichever of `tensors` are deferred, in one program.
pub(crate) fn force_all<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    let roots: Vec<_> = tensors.into_iter().filter(|tensor| tensor.waiting().is_some()).collect();
    if roots.is_empty() {
        return Ok(());
    }
    let steps = unfinished_steps(&roots);
    let wanted = wanted(&steps, &roots);
    let (graph, inputs) = build_graph(&steps, &wanted)?;

    let layouts: Vec<_> = inputs.iter().map(Array::layout).collect();
    let entry = match PROGRAMS.find(|entry| (entry.0 == graph && entry.1 == layouts).then_some(()))
    {
        Some((entry, ())) => entry,
        None => {
            let program = Program::compile(&graph, &layouts, Backend::Cpu, None)?;
            PROGRAMS.insert((graph, layouts, program))
        }
    };
    let results = entry.2.run(&inputs.iter().collect::<Vec<_>>(), &[])?;
    for (step, array) in wanted.iter().zip(results) {
        if let Some(work) = step.waiting() {
            // Another thread may have been quicker; it computed the same.
            work.array.get_or_init(|| array);
            lock(&work.recipe).take();
        }
    }
    Ok(())
}

impl Deferred {
    /// The array of `tensor`, whose source this is.
    pub(super) fn force(&self, tensor: &Tensor) -> Result<&Array> {
        force_all([tensor])?;
        Ok(self.array.get().expect("forcing sets the array"))
    }
}

impl Tensor {
    /// The deferred work, if it is not done yet.
    fn waiting(&self) -> Option<&Deferred> {
        match self.source() {
            Source::Deferred(work) if work.array.get().is_none() => Some(work),
            _ => None,
        }
    }

    fn known_array(&self) -> Option<&Array> {
        match self.source() {
            Source::Stored(array) => Some(array),
            Source::Deferred(work) => work.array.get(),
            _ => None,
        }
    }
}

/// Unfinished tensors by identity, each after its operands.
type Steps = IndexMap<usize, (Tensor, Arc<Recipe>)>;

fn unfinished_steps(roots: &[&Tensor]) -> Steps {
    let mut steps = Steps::new();
    // Each tensor is met twice: to find its recipe, and again once its operands are listed.
    let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root.clone(), None)).collect();
    while let Some((tensor, recipe)) = stack.pop() {
        if let Some(recipe) = recipe {
            steps.insert(tensor.identity(), (tensor, recipe));
        } else if !steps.contains_key(&tensor.identity())
            && let Some(recipe) = tensor.waiting().and_then(|work| lock(&work.recipe).clone())
        {
            stack.push((tensor, Some(recipe.clone())));
            stack.extend(recipe.operands.iter().rev().map(|operand| (operand.clone(), None)));
        }
    }
    steps
}

/// The roots, and the steps that someone else still holds and would otherwise compute again. Views
/// and constants cost nothing to redo, so a held view keeps only its base.
fn wanted<'a>(steps: &'a Steps, roots: &[&Tensor]) -> Vec<&'a Tensor> {
    let position = |tensor: &Tensor| steps.get_index_of(&tensor.identity());
    let mut own_handles = vec![1; steps.len()];
    let operands = steps.values().flat_map(|(_, recipe)| &recipe.operands);
    operands.filter_map(position).for_each(|step| own_handles[step] += 1);

    let (mut held, mut wanted) = (vec![false; steps.len()], vec![false; steps.len()]);
    for (step, (tensor, recipe)) in steps.values().enumerate().rev() {
        held[step] |= Arc::strong_count(&tensor.node) > own_handles[step];
        match recipe.operands.first() {
            Some(base) if recipe.op.is_view() => {
                position(base).into_iter().for_each(|base| held[base] |= held[step])
            }
            Some(_) => wanted[step] = held[step],
            None => {}
        }
    }
    roots.iter().filter_map(|root| position(root)).for_each(|step| wanted[step] = true);
    steps
        .values()
        .zip(wanted)
        .filter(|(_, wanted)| *wanted)
        .map(|((tensor, _), _)| tensor)
        .collect()
}

/// The graph that computes `results`, and its inputs. Constants are inputs too, so that a loop
/// whose scalars change finds its program again.
fn build_graph(steps: &Steps, results: &[&Tensor]) -> Result<(Graph, Vec<Array>)> {
    let (mut builder, mut inputs) = (Builder::new(), Vec::new());
    let mut input = |builder: &mut Builder, array: Array| {
        let param = builder.param(array.ty());
        inputs.push(array);
        param
    };
    let mut values: HashMap<usize, Value> = HashMap::new();
    for (&identity, (_, recipe)) in steps {
        let mut operands = SmallVec::<[Value; 3]>::new();
        for operand in &recipe.operands {
            operands.push(match values.get(&operand.identity()) {
                Some(&value) => value,
                None => input(&mut builder, operand.array()?.into_owned()),
            });
            values.insert(operand.identity(), operands[operands.len() - 1]);
        }
        builder.set_origin(recipe.origin.clone());
        let value = match &recipe.op {
            Op::Const(value, ty) => {
                let scalar = input(&mut builder, Array::scalar(*value, ty.dtype)?);
                builder.push(Op::Broadcast(ty.shape.clone()), &[scalar])
            }
            op => builder.push(op.clone(), &operands),
        };
        values.insert(identity, value.lift()?);
    }
    Ok((builder.finish(results.iter().map(|result| values[&result.identity()])), inputs))
}

/// Unlinks a chain of recipes in a loop, where the derived drop would recurse along it.
impl Drop for Recipe {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.operands);
        while let Some(tensor) = orphans.pop() {
            if let Some(Source::Deferred(work)) =
                Arc::into_inner(tensor.node).map(|node| node.source)
                && let Some(mut recipe) = lock(&work.recipe).take().and_then(Arc::into_inner)
            {
                orphans.append(&mut recipe.operands);
            }
        }
    }
}
