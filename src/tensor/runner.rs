//! Running a traced graph on tensors: their locks, their writes, and a program for each layout.
//!
//! A call locks all its storages at once, in the order of their addresses, to read them, and keeps
//! those that it writes until it ends. So another thread sees its writes wholly or not at all.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{CallKind, Graph, Op, passes};
use smallvec::SmallVec;

use super::lock::Locked;
use crate::error::Result;
use crate::program::report::Report;
use crate::program::{AddedPass, Options, Processor, Program};
use crate::runtime::activity;
use crate::runtime::cache::Cache;
use crate::runtime::device::{Architecture, Device};
use crate::runtime::memory::{Array, Layout};
use crate::tensor::Tensor;
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::tape::Link;
use crate::tensor::trace::Mode;

/// A smaller tensor is copied for a program with opaque calls, so that another thread's opaque op can
/// read it without waiting.
const MIN_LENT_TO_OPAQUE: usize = 64 << 10;

/// How many layouts in memory one graph keeps a program for.
const MAX_LAYOUTS: usize = 8;

pub(crate) struct GraphRunner {
    pub graph: Graph,
    settings: Settings,
    /// The inputs whose final values are the last of a program's results.
    written: Vec<usize>,
    has_opaque_calls: bool,
    programs: Cache<(Vec<Layout>, Program)>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub options: Options,
    /// The GPU of the trace. The graph runs there, even if all its own inputs could go anywhere.
    pub gpu: Option<Device>,
    pub passes: Vec<AddedPass>,
    /// Counts the programs that are compiled.
    pub compiles: Arc<AtomicUsize>,
}

impl GraphRunner {
    /// Runs a graph in the traced form.
    pub fn new(graph: Graph, settings: Settings) -> GraphRunner {
        let written = passes::written_params(&graph);
        GraphRunner::functional(graph, written, settings)
    }

    /// Runs a functional graph, whose last results are to be written to these inputs.
    pub fn functional(graph: Graph, written: Vec<usize>, settings: Settings) -> GraphRunner {
        let has_opaque_calls = graph.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. }));
        Self { graph, settings, written, has_opaque_calls, programs: Cache::new(MAX_LAYOUTS) }
    }

    /// A runner for what `rewrite` makes of the graph, which must keep its parameters and results.
    pub fn rewritten(&self, rewrite: impl FnOnce(&Graph) -> Result<Graph>) -> Result<GraphRunner> {
        Ok(Self::functional(rewrite(&self.graph)?, self.written.clone(), self.settings.clone()))
    }

    /// Compiles for `inputs`, and for their device or else `architecture`, and only describes the program.
    pub fn inspect(
        &self,
        inputs: &[Tensor],
        sizes: &[i64],
        architecture: Option<Architecture>,
        report: &mut Report,
    ) -> Result<()> {
        let values = inputs.iter().map(|input| Ok(input.variable()?.lazy));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (arrays, options) = (deferred::arrays(&values)?, self.settings.options);
        let options = match architecture {
            Some(architecture) => Options { processor: Processor::Ptx(architecture), ..options },
            None => options.on(self.device(values.iter().map(LazyValue::placement))?)?,
        };
        let layouts: Vec<_> = arrays.iter().map(Array::layout).collect();
        let passes = &self.settings.passes;
        let program = Program::compile_with(&self.graph, &layouts, options, passes, Some(report))?;
        program.describe(&arrays, sizes, report)
    }

    fn device(&self, inputs: impl Iterator<Item = Option<Device>>) -> Result<Device> {
        let common = Device::common(inputs.chain([self.settings.gpu]));
        Ok(common.map_err(|error| error.named("jit"))?.unwrap_or_default())
    }

    /// The graph's results, once its writes are done. There are none, and nothing has happened, if
    /// the tape must see the call, or if an input that is written shares storage or is read-only.
    pub fn run(&self, inputs: &[Tensor], sizes: &[i64]) -> Result<Option<Vec<LazyValue>>> {
        self.run_into(inputs, &mut sizes.into(), &[])
    }

    /// [`Self::run`], with the first results put in `destinations`: see [`Program::run_into`].
    pub fn run_into(
        &self,
        inputs: &[Tensor],
        sizes: &mut Cow<[i64]>,
        destinations: &[Array],
    ) -> Result<Option<Vec<LazyValue>>> {
        let Some(Snapshot { values, locks }) = self.snapshot(inputs)? else { return Ok(None) };
        // A scalar view goes anywhere, but a write to it must reach its storage.
        let storages = locks.iter().map(|(_, locked)| locked.storage.placement());
        let device = self.device(values.iter().map(LazyValue::placement).chain(storages))?;
        let mut arrays = deferred::arrays(&values)?;
        drop(values);
        let program = self.program(&arrays, device)?;

        // Only a whole storage is overwritten in place. A view's old values stay in its base.
        for &(input, ref locked) in &locks {
            locked.enter_call();
            locked.note_write();
            let is_worth_it = !self.has_opaque_calls || arrays[input].bytes() >= MIN_LENT_TO_OPAQUE;
            if is_worth_it && program.1.overwrites(input) && inputs[input].as_view().is_none() {
                locked.storage.variable().lazy.lend();
            }
        }
        let mut results =
            program.1.run_into(&mut arrays, sizes, destinations).inspect_err(|_| {
                for (input, locked) in &locks {
                    let variable = locked.storage.variable();
                    if variable.lazy.is_lent() {
                        variable.lazy.publish(arrays[*input].clone());
                    }
                }
            })?;

        let written = results.split_off(results.len() - self.written.len());
        let mut writes = Vec::with_capacity(written.len());
        for ((input, locked), array) in locks.iter().zip(written) {
            let (views, old) = (inputs[*input].view_ops(), locked.storage.variable().lazy.clone());
            // A generator's counter, say, is not tied to the first GPU that it draws for.
            let stays_free = old.placement().is_none() && old.ty().rank() == 0;
            let mut new =
                if stays_free { LazyValue::unplaced(array) } else { LazyValue::known(array) };
            if !views.is_empty() {
                new = deferred::defer(&None, &Op::Update(views), &[old, new])?;
            }
            writes.push((locked, new));
        }
        Locked::commit(writes);
        Ok(Some(results.into_iter().map(LazyValue::known).collect()))
    }

    pub fn writes_inputs(&self) -> bool {
        !self.written.is_empty()
    }

    /// Runs a graph that writes no input on `arrays` in CPU memory, which no tensor holds. `destinations`
    /// take all its results.
    pub fn run_on_arrays(
        &self,
        arrays: &mut [Array],
        sizes: &[i64],
        destinations: &[Array],
    ) -> Result<()> {
        self.program(arrays, Device::Cpu)?
            .1
            .run_into(arrays, &mut sizes.into(), destinations)
            .map(drop)
    }

    fn snapshot<'a>(&self, inputs: &'a [Tensor]) -> Result<Option<Snapshot<'a>>> {
        let root = |input: usize| inputs[input].root().identity();
        let mut order: SmallVec<[usize; 16]> = (0..inputs.len()).collect();
        order.sort_unstable_by_key(|&input| root(input));
        let groups: SmallVec<[_; 16]> = order.chunk_by(|&a, &b| root(a) == root(b)).collect();
        let all_locks = Tensor::lock_all(groups.iter().map(|sharers| &inputs[sharers[0]]))?;

        let mut roots: SmallVec<[Option<LazyValue>; 16]> = SmallVec::from_elem(None, inputs.len());
        let is_written = |input: &usize| self.written.binary_search(input).is_ok();
        let records_grad = Mode::current().records_grad;
        let mut locks = Vec::new();
        for (sharers, locked) in groups.iter().zip(all_locks) {
            let variable = locked.as_ref().map(|locked| locked.storage.variable());
            let link = variable.as_ref().and_then(|variable| variable.link.as_ref());
            let is_tracked =
                records_grad && link.is_some() && sharers.iter().any(|&x| !inputs[x].is_detached());
            let is_plain = || {
                sharers.len() == 1
                    && inputs[sharers[0]].why_fixed().is_none()
                    && !matches!(link, Some(Link::Result(..)))
            };
            if is_tracked || (sharers.iter().any(is_written) && !is_plain()) {
                return Ok(None);
            }
            let Some((locked, variable)) = locked.zip(variable) else { continue };
            sharers.iter().for_each(|&input| roots[input] = Some(variable.lazy.clone()));
            if is_written(&sharers[0]) {
                locks.push((sharers[0], locked));
            }
        }
        locks.sort_unstable_by_key(|&(input, _)| input);

        let lazy = |(input, root): (&Tensor, Option<LazyValue>)| {
            Ok(root.map_or_else(|| input.variable(), |root| input.seen_in(root.into()))?.lazy)
        };
        let values = inputs.iter().zip(roots).map(lazy).collect::<Result<_>>()?;
        Ok(Some(Snapshot { values, locks }))
    }

    fn program(&self, arrays: &[Array], device: Device) -> Result<Arc<(Vec<Layout>, Program)>> {
        let serves = |(layouts, program): &(Vec<Layout>, Program)| {
            program.device() == device && Layout::misfit(layouts, arrays).is_none()
        };
        self.programs.find_or_insert(serves, || {
            if let Some(earlier) = self.programs.entries().pop()
                && let Some(input) = Layout::misfit(&earlier.0, arrays)
            {
                let (old, new) = (&earlier.0[input], arrays[input].layout());
                activity::note_recompile(format!(
                    "the layout in memory of input {input} changed from {old} to {new}"
                ));
            }
            let layouts: Vec<_> = arrays.iter().map(Array::layout).collect();
            let Settings { options, passes, compiles, .. } = &self.settings;
            let program =
                Program::compile_with(&self.graph, &layouts, options.on(device)?, passes, None)?;
            compiles.fetch_add(1, Ordering::Relaxed);
            Ok((layouts, program))
        })
    }
}

/// The inputs at one moment.
struct Snapshot<'a> {
    values: Vec<LazyValue>,
    /// The position and the lock of each input that is written, in order.
    locks: Vec<(usize, Locked<'a>)>,
}
