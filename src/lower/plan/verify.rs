//! The invariants of a plan, and their verifier. It runs only with debug assertions.
//!
//! - A launch gives its kernel different buffers of the right dtypes, and a value for each symbol. The
//!   kernel then has the invariants of `loops::verify`, and so has a prologue or an epilogue.
//! - A buffer is reused only by one of its dtype and length, in the last step that touches it.
//! - A matmul's operands have its dims, lie within their buffers, and are not written by it.
//! - A composite's operands lie within their buffers, and each of its results fills another.
//! - A loop's operands lie within their buffers. Its body makes no call, and overwrites only carries.
//! - The windows that are lent or overwritten lie within their buffers.
//! - No input is written unless the plan lists it as overwritten.

use std::collections::HashSet;
use std::fmt::Display;

use cranegrad_ir::{DType, Size, Symbol};

use super::{
    Batched, BufferId, CompositeStep, Epilogue, Launch, LoopStep, Matmul, Plan, Prologue, Reuse,
    Step, Window, evaluate,
};
use crate::error::{ErrorKind, Result, ensure};
use crate::lower::loops::{Action, BufferArgument, Index, IndexExt, Kernel, Loop, Memory, Ranges};
use crate::lower::loops::{Stmt, Var, unflatten};
use crate::runtime::memory::Layout;

impl Plan {
    /// Panics if the compiler's `stage` has left the plan invalid, for a sample of its sizes.
    pub fn verify(&self, stage: &str) {
        if cfg!(debug_assertions) {
            self.verify_at(stage, &self.sample_sizes());
        }
    }

    /// Panics if a back end's `stage` has made an invalid kernel of `original`.
    pub fn verify_rewrite(&self, stage: &str, original: &Kernel, rewritten: &Kernel) {
        if cfg!(debug_assertions) && rewritten != original {
            let number = self.kernels.get_index_of(original);
            let launch = self.launches().find(|launch| Some(launch.kernel) == number);
            let launch = launch.expect("each kernel is launched");
            let verifier = Verifier { plan: self, symbols: &self.sample_sizes() };
            report(stage, rewritten, verifier.launch(launch, rewritten, &[]));
        }
    }

    pub(super) fn verify_at(&self, stage: &str, symbols: &[i64]) {
        let (verifier, last_steps) = (Verifier { plan: self, symbols }, self.last_steps());
        for (number, step) in self.steps.iter().enumerate() {
            let is_dead = |&old: &BufferId| last_steps[old] == number || self.overwrites(old);
            report(stage, format_args!("step {number}"), verifier.reuses(step, is_dead));
            let tiled = if let Step::TiledGroup(group) = step { &group.blocked[..] } else { &[] };
            for part in step.parts() {
                let outcome = match part {
                    Step::Launch(own) => verifier.launch(own, &self.kernels[own.kernel], tiled),
                    Step::Matmul(own) => verifier.matmul(own),
                    Step::Composite(own) => verifier.composite(own),
                    Step::Loop(own) => verifier.looping(own),
                    Step::Call(own) => own.operands.iter().try_for_each(|own| verifier.window(own)),
                    Step::TiledGroup(_) => unreachable!("tiled groups do not nest"),
                };
                let prologues =
                    || part.prologues().into_iter().try_for_each(|own| verifier.prologue(own));
                let outcome = outcome.and_then(|()| prologues());
                report(stage, format_args!("step {number}, of {}", part.provenance()), outcome);
            }
        }
        for window in &self.overwritten {
            report(stage, "an overwritten window", verifier.window(window));
        }
    }

    /// Sizes that meet the plan's conditions. If none are found, only static steps get their offsets checked.
    fn sample_sizes(&self) -> Vec<i64> {
        let count = self.interface.symbols_before(usize::MAX) as i64;
        let samples = [(4099, 2), (37, 2), (360, 0), (2, 0)];
        let mut samples =
            samples.iter().map(|(first, step)| (0..count).map(|n| first + n * step).collect());
        samples.find(|sizes: &Vec<_>| self.interface.check(sizes).is_ok()).unwrap_or_default()
    }
}

/// A shape error is no fault: it says that an index has no value for these sizes, which a run then refuses.
fn report(stage: &str, place: impl Display, outcome: Result<()>) {
    match outcome {
        Err(fault) if fault.kind() != ErrorKind::Shape => {
            panic!("invalid plan after {stage}: {fault}\nin {place}")
        }
        _ => {}
    }
}

struct Verifier<'a> {
    plan: &'a Plan,
    symbols: &'a [i64],
}

impl Verifier<'_> {
    fn value(&self, index: &Index) -> Result<i64> {
        evaluate(index, self.symbols)
    }

    /// How many elements the memory of `buffer` spans.
    fn len(&self, buffer: BufferId) -> Result<i64> {
        let (len, interface) = (self.value(&self.plan.buffers[buffer].len)?, &self.plan.interface);
        let Some((ty, layout @ Layout::Strided(_))) =
            interface.inputs.get(buffer).filter(|_| len > 0)
        else {
            return Ok(len);
        };
        let mut free =
            (interface.symbols_before(buffer) as u32..).map(|number| Size::var(Symbol(number)));
        let strides = layout.strides(&ty.shape, |_| free.next().expect("an endless range"));
        let last =
            ty.shape.iter().zip(strides.iter().flatten()).map(|(size, stride)| (size - 1) * stride);
        self.value(&Index::of_size(&(last.sum::<Size>() + 1)))
    }

    fn reuses(&self, step: &Step, is_dead: impl Fn(&BufferId) -> bool) -> Result<()> {
        for Reuse { new, old } in step.reuses() {
            let is_alike = |&old: &BufferId| self.plan.buffers[old] == self.plan.buffers[*new];
            let is_spare = old.iter().all(|old| is_alike(old) && is_dead(old));
            ensure!(is_spare, Internal, "buffer {new} cannot take the memory of {old:?}");
        }
        Ok(())
    }

    fn launch(&self, launch: &Launch, kernel: &Kernel, tiled: &[BufferId]) -> Result<()> {
        let Launch { buffers, reuses, .. } = launch;
        let dtypes = buffers.iter().map(|&buffer| &self.plan.buffers[buffer].dtype);
        let are_distinct = HashSet::<_>::from_iter(buffers).len() == buffers.len();
        let fits = are_distinct && dtypes.eq(&kernel.buffers);
        ensure!(fits, Internal, "the buffers {buffers:?} do not fit its kernel");
        kernel.check_structure(launch.sizes.len(), self.plan.sites.len())?;
        self.writes(kernel, |number| buffers[number])?;

        if !launch.is_due(self.symbols)? {
            return Ok(());
        }
        let mut arguments = Vec::new();
        for (number, buffer) in buffers.iter().enumerate() {
            let old =
                reuses.iter().filter(|reuse| reuse.new == *buffer).flat_map(|reuse| &reuse.old);
            let overwrites: Vec<_> =
                old.filter_map(|old| buffers.iter().position(|own| own == old)).collect();
            let is_listed = overwrites.is_empty() || kernel.overwriting.contains(&number);
            ensure!(is_listed, Internal, "its kernel does not list buffer{number} as overwriting");
            let (len, is_tiled) = (self.len(*buffer)?, tiled.contains(buffer));
            arguments.push(BufferArgument { len, is_tiled, overwrites });
        }
        let sizes = launch.sizes.iter().map(|size| self.value(size));
        kernel.check_footprint(&sizes.collect::<Result<Vec<_>>>()?, &arguments)
    }

    /// Checks that `kernel` may store where it does. `buffer` gives the plan's buffer for each of its own.
    fn writes(&self, kernel: &Kernel, buffer: impl Fn(usize) -> BufferId) -> Result<()> {
        let mut stores = kernel.vector_loops().into_iter().flat_map(|inner| inner.stores());
        stores.try_for_each(|store| match store.access.memory {
            Memory::Buffer(number) => self.write(buffer(number)),
            Memory::Scratch(_) => Ok(()),
        })
    }

    fn write(&self, buffer: BufferId) -> Result<()> {
        let is_own = buffer >= self.plan.interface.inputs.len() || self.plan.overwrites(buffer);
        ensure!(is_own, Internal, "it writes input {buffer}, which is not listed as overwritten");
        Ok(())
    }

    fn matmul(&self, matmul: &Matmul) -> Result<()> {
        let Matmul { batch, m, n, k, operands, out, .. } = matmul;
        let (result, elements) = (&self.plan.buffers[*out], matmul.matrices() * m * n);
        let fits = matches!(result.dtype, DType::F32 | DType::F64)
            && self.value(&elements)? == self.len(*out)?;
        ensure!(fits, Internal, "the result does not fit buffer {out}");
        self.write(*out)?;
        for (operand, extents) in operands.iter().zip([[m, k], [k, n]]) {
            let (buffer, dtype) = (operand.buffer, self.plan.buffers[operand.buffer].dtype);
            let widens = matches!((dtype, result.dtype), (DType::F16 | DType::BF16, DType::F32));
            let mut fits =
                (dtype == result.dtype || widens) && operand.batch_strides.len() == batch.len();
            for (axis, extent) in operand.axes.iter().zip(extents) {
                fits &=
                    self.value(&axis.iter().map(|dim| &dim.0).product())? == self.value(extent)?;
            }
            ensure!(fits, Internal, "the operand in buffer {buffer} does not fit");
            ensure!(buffer != *out, Internal, "buffer {out} is both an operand and the result");
            let batch = batch.iter().zip(&operand.batch_strides);
            let axes = operand.axes.iter().flatten().map(|(extent, stride)| (extent, stride));
            self.view(buffer, &operand.offset, batch.chain(axes))?;
        }
        let Some(epilogue) = &matmul.epilogue else { return Ok(()) };
        // Only some tasks are followed, so rows that collide are sought apart from elements that do.
        for dims in [2, 3] {
            let mut kernel = self.as_kernel(&matmul.extents(), &epilogue.actions, dims);
            kernel.scratch.push((result.dtype, n.clone()));
            self.over_plan(&kernel, 0)?;
            let is_operand = |memory| matmul.sources().any(|own| memory == Memory::Buffer(own));
            let is_clobbered =
                kernel.vector_loops()[0].stores().any(|store| is_operand(store.access.memory));
            ensure!(!is_clobbered, Internal, "its epilogue writes an operand");
        }
        Ok(())
    }

    fn prologue(&self, Prologue { extents, actions, .. }: &Prologue) -> Result<()> {
        let kernel = self.as_kernel(extents, actions, 2);
        ensure!(kernel.vector_loops()[0].stores().count() == 0, Internal, "its prologue stores");
        self.over_plan(&kernel, self.plan.sites.len())
    }

    fn composite(&self, step: &CompositeStep) -> Result<()> {
        let CompositeStep { operands, results, .. } = step;
        for Batched { buffer, offset, batch, dims } in operands.iter().chain(results) {
            self.view(*buffer, offset, batch.iter().chain(dims).map(|dim| (&dim.0, &dim.1)))?;
        }
        for result in results {
            let buffer = result.buffer;
            let is_read = step.sources().any(|source| source == buffer);
            ensure!(!is_read, Internal, "buffer {buffer} is both an operand and a result");
            let fills = self.value(&result.len())? == self.len(buffer)?;
            ensure!(fills, Internal, "a result does not fill buffer {buffer}");
            self.write(buffer)?;
        }
        Ok(())
    }

    fn looping(&self, step: &LoopStep) -> Result<()> {
        step.operands.iter().try_for_each(|operand| self.window(operand))?;
        step.results.iter().try_for_each(|&result| self.write(result))?;
        let is_carry = |window: &Window| window.view.buffer < step.scan().carries;
        ensure!(step.body.overwritten.iter().all(is_carry), Internal, "its body writes an operand");
        ensure!(step.body.calls().next().is_none(), Internal, "its body makes an opaque call");
        Ok(())
    }

    /// The `actions` of a prologue or an epilogue as a kernel over the plan's buffers, whose tasks count through
    /// the first `dims` of its position.
    fn as_kernel(&self, extents: &[Index; 3], actions: &[Action], dims: usize) -> Kernel {
        let position = unflatten(&Index::var(Var::Task), &extents[..dims], &Ranges::default());
        let bounds = |dim: usize| match position.get(dim) {
            Some(at) => (Epilogue::POSITION[dim], at.clone(), at + 1),
            None => (Epilogue::POSITION[dim], 0.into(), extents[dim].clone()),
        };
        let (var, start, end) = bounds(2);
        let mut stmt = Stmt::VectorLoop(Loop { var, start, end, body: actions.to_vec() });
        for (var, start, end) in [1, 0].map(bounds) {
            stmt = Stmt::Loop(Loop { var, start, end, body: vec![stmt] });
        }
        Kernel {
            buffers: self.plan.buffers.iter().map(|buffer| buffer.dtype).collect(),
            overwriting: Vec::new(),
            contended: Vec::new(),
            scratch: Vec::new(),
            tasks: extents[..dims].iter().product(),
            body: vec![stmt],
        }
    }

    /// Checks such a `kernel`, which may name so many check `sites`.
    fn over_plan(&self, kernel: &Kernel, sites: usize) -> Result<()> {
        kernel.check_structure(self.plan.interface.symbols_before(usize::MAX), sites)?;
        self.writes(kernel, |buffer| buffer)?;
        let argument = |buffer| {
            Ok(BufferArgument { len: self.len(buffer)?, is_tiled: false, overwrites: Vec::new() })
        };
        let arguments = (0..kernel.buffers.len()).map(argument).collect::<Result<Vec<_>>>()?;
        kernel.check_footprint(self.symbols, &arguments)
    }

    fn window(&self, Window { view, extents }: &Window) -> Result<()> {
        self.view(view.buffer, &view.offset, extents.iter().zip(&view.strides))
    }

    /// Checks the bounds of a view of `buffer`, given the extent and the stride of each dim.
    fn view<'i>(
        &self,
        buffer: BufferId,
        offset: &Index,
        dims: impl Iterator<Item = (&'i Index, &'i Index)>,
    ) -> Result<()> {
        let [mut first, mut last] = [i128::from(self.value(offset)?); 2];
        for (extent, stride) in dims {
            let steps = i128::from(self.value(extent)?) - 1;
            if steps < 0 {
                return Ok(());
            }
            let reach = steps * i128::from(self.value(stride)?);
            first += reach.min(0);
            last += reach.max(0);
        }
        let len = self.len(buffer)?;
        let is_within = first >= 0 && last < len.into();
        ensure!(is_within, Internal, "a view reaches {first}..={last}, outside 0..{len}");
        Ok(())
    }
}
