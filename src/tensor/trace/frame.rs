//! The open traces of each thread.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cranegrad_ir::strides::Strides;
use cranegrad_ir::{Builder, Graph, MAX_NESTING, Op, Type, Value};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Mode, Symbols, as_user, environment, tape_views};
use crate::error::{IrResult, Result, ensure};
use crate::runtime::device::Device;
use crate::runtime::on_exit;
use crate::tensor::{Access, Backing, Marks, Tensor, TensorNode};

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    /// The first GPU that a parameter or a capture of the open traces is on.
    static GPU: Cell<Option<Device>> = const { Cell::new(None) };
}

/// A root's place in a trace.
pub(crate) struct Traced {
    pub frame: u64,
    pub(super) value: Value,
    /// For a parameter of an inner trace, the argument.
    pub stands_for: Option<Tensor>,
    /// For a constant that the function kept, what it is once the trace has ended.
    pub afterwards: OnceLock<Box<Backing>>,
}

/// One open trace.
#[derive(Default)]
pub(super) struct Frame {
    pub id: u64,
    pub symbols: Arc<Symbols>,
    pub builder: Builder,
    /// Whether it is a loop's step or a branch, which may run many times, or never.
    pub is_step: bool,
    /// What each parameter stands for, if that is one tensor.
    arguments: Vec<Option<Tensor>>,
    /// The roots from outside, by identity, with the parameters that stand for them.
    captures: IndexMap<usize, (Tensor, Value)>,
    /// The views that have been taken, by identity. Holding a view keeps its identity from being reused.
    views: IndexMap<usize, (Tensor, Value), FxBuildHasher>,
}

/// A parameter that a trace declares.
pub(crate) struct Param {
    pub ty: Type,
    pub strides: Option<Strides>,
    pub access: Access,
    pub marks: Marks,
    pub placement: Option<Device>,
    pub is_unreached: bool,
    pub stands_for: Option<Tensor>,
}

impl Param {
    /// A row-major parameter that stands for nothing in particular.
    pub fn new(ty: Type) -> Param {
        Param {
            ty,
            strides: None,
            access: Access::Free,
            marks: Marks::default(),
            placement: None,
            is_unreached: false,
            stands_for: None,
        }
    }

    /// The parameter of an inner trace for the argument `tensor`.
    pub fn like(tensor: &Tensor) -> Param {
        Param {
            strides: tensor.own_strides().cloned(),
            access: tensor.access(),
            marks: tensor.marks().lasting(),
            placement: tensor.placement(),
            stands_for: Some(tensor.clone()),
            ..Param::new(tensor.ty().clone())
        }
    }
}

/// A finished trace, in the traced form. The graph takes the declared parameters, and then the
/// captures.
pub(crate) struct Recording<R> {
    pub graph: Graph,
    pub captures: Vec<Tensor>,
    pub output: R,
}

/// [`record`]s `body` with the symbols of the open trace, if there is one.
pub(crate) fn record_nested<R>(
    params: impl IntoIterator<Item = Param>,
    body: impl FnOnce(Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
) -> Result<Recording<R>> {
    record(current_symbols().unwrap_or_default(), params, body)
}

/// Traces `body`, within the open trace if there is one. `body` gets a tensor for each of `params`, and
/// gives the graph's results and anything else that it wants to keep.
pub(crate) fn record<R>(
    symbols: Arc<Symbols>,
    params: impl IntoIterator<Item = Param>,
    body: impl FnOnce(Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
) -> Result<Recording<R>> {
    let depth = FRAMES.with_borrow(Vec::len);
    ensure!(
        depth < MAX_NESTING,
        Limit,
        "transforms and custom ops nest deeper than the limit of {MAX_NESTING}"
    );
    let params = open(symbols, params);
    let _close = on_exit(|| {
        drop(FRAMES.with_borrow_mut(|frames| frames.split_off(depth.min(frames.len()))));
        if depth == 0 {
            GPU.set(None);
        }
    });

    let (results, output) = as_user(|| body(params))?;
    let (graph, captures) = close(&results)?;
    Ok(Recording { graph, captures, output })
}

/// Starts a trace, and gives its parameters.
fn open(symbols: Arc<Symbols>, params: impl IntoIterator<Item = Param>) -> Vec<Tensor> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let mut frame = Frame { id, symbols, ..Frame::default() };
    let params = params.into_iter().map(|param| frame.declare(param)).collect();
    FRAMES.with_borrow_mut(|frames| frames.push(frame));
    params
}

/// Ends the innermost trace, and gives its graph and its captures.
fn close(results: &[Tensor]) -> Result<(Graph, Vec<Tensor>)> {
    results.iter().try_for_each(check_live)?;
    check_trace()?;
    let mut frame = FRAMES.with_borrow_mut(Vec::pop).expect("the trace is still open");
    let results = results.iter().map(|result| frame.value(result)).collect::<Result<Vec<_>>>()?;
    environment::note_end(&frame);
    frame.finish(results)
}

/// Checks that the innermost trace is sound so far, and within its limit.
pub(super) fn check_trace() -> Result<()> {
    current_symbols().map_or(Ok(()), |symbols| symbols.check_trace())
}

/// Whether this thread is tracing.
pub(crate) fn is_open() -> bool {
    !FRAMES.with_borrow(Vec::is_empty)
}

/// Whether an open trace [is a step](Frame::is_step).
pub(super) fn is_in_loop() -> bool {
    FRAMES.with_borrow(|frames| frames.iter().any(|frame| frame.is_step))
}

/// What the open trace `id` has recorded, as a graph that gives `result`, and what its parameters stand for.
pub(super) fn so_far(id: u64, result: &Tensor) -> Result<(Graph, Vec<Option<Tensor>>)> {
    FRAMES.with_borrow_mut(|frames| {
        let frame = frames.iter_mut().find(|frame| frame.id == id).expect("the tensor is live");
        let result = frame.value(result)?;
        let captures = frame.captures().map(|(root, _)| Some(root.clone()));
        let arguments = frame.arguments.iter().cloned().chain(captures).collect();
        Ok((frame.builder.graph().clone().with_results([result]), arguments))
    })
}

/// Runs `body` as if this thread had no open trace.
pub(super) fn outside_traces<R>(body: impl FnOnce() -> R) -> R {
    let open = FRAMES.take();
    let _restore = on_exit(|| FRAMES.set(open));
    body()
}

pub(super) fn is_outermost(frame: u64) -> bool {
    FRAMES.with_borrow(|frames| frames.first().is_some_and(|first| first.id == frame))
}

/// The GPU that this thread's open traces will run on, as far as they have shown one.
pub(crate) fn device() -> Option<Device> {
    GPU.get()
}

fn note_placement(placement: Option<Device>) {
    GPU.set(GPU.get().or(placement.filter(|&device| device != Device::Cpu)));
}

/// The symbols of this thread's open traces, if it has any.
pub(crate) fn current_symbols() -> Option<Arc<Symbols>> {
    FRAMES.with_borrow(|frames| frames.last().map(|frame| frame.symbols.clone()))
}

/// Runs `body` on the innermost trace, which must be open.
pub(super) fn with_frame<R>(body: impl FnOnce(&mut Frame) -> R) -> R {
    FRAMES.with_borrow_mut(|frames| body(frames.last_mut().expect("a trace is open")))
}

/// Refuses a traced tensor whose trace is not open on this thread.
pub(crate) fn check_live(tensor: &Tensor) -> Result<()> {
    let is_open =
        |test: &dyn Fn(&Frame) -> bool| FRAMES.with_borrow(|frames| frames.iter().any(test));
    let is_live = match (tensor.root().backing(), tensor.symbols()) {
        (Backing::Traced(traced), _) => is_open(&|frame| frame.id == traced.frame),
        (_, Some(symbols)) => is_open(&|frame| Arc::ptr_eq(&frame.symbols, symbols)),
        _ => true,
    };
    ensure!(
        is_live,
        TraceEnded,
        "a traced tensor was used after its trace had ended, or on another thread; \
         to keep it, return it from the traced function, or make it before the call"
    );
    environment::note_use(tensor);
    Ok(())
}

impl Tensor {
    /// If this is a value of a trace, its number there: for a declared parameter, its position.
    pub(crate) fn param_number(&self) -> Option<usize> {
        if let Backing::Traced(traced) = self.backing() { Some(traced.value.index()) } else { None }
    }
}

impl Frame {
    pub fn captures(&self) -> impl Iterator<Item = (&Tensor, Value)> {
        self.captures.values().map(|(root, value)| (root, *value))
    }

    /// The graph, and what it captures.
    fn finish(self, results: Vec<Value>) -> Result<(Graph, Vec<Tensor>)> {
        let mut captures = self.captures.into_values().map(|(root, _)| root).collect();
        let is_on_tape = |(tensor, _): &(Tensor, Value)| {
            let is_older = tensor.as_view().is_some_and(|view| !view.is_traced);
            is_older && Mode::current().records_grad && tensor.requires_grad()
        };
        let (views, values): (Vec<_>, Vec<_>) = self.views.into_values().filter(is_on_tape).unzip();
        let mut graph = self.builder.finish(results.into_iter().chain(values));
        if !views.is_empty() {
            graph = tape_views::capture(graph, views, &mut captures)?;
        }
        Ok((graph, captures))
    }

    fn declare(&mut self, param: Param) -> Tensor {
        let Param { ty, strides, access, marks, placement, is_unreached, stands_for } = param;
        note_placement(placement);
        let value = self.builder.param(ty);
        self.arguments.push(stands_for.as_ref().map(Tensor::unclaimed));
        let mut node = self.root(value, stands_for).with_strides(strides);
        node.access = access;
        Tensor::from(node).with_marks(marks).unreached_if(is_unreached)
    }

    /// A root for `value`.
    pub fn node(&self, value: Value) -> TensorNode {
        self.root(value, None)
    }

    fn root(&self, value: Value, stands_for: Option<Tensor>) -> TensorNode {
        let ty = self.builder.ty(value).clone();
        let is_dynamic = ty.shape.iter().any(|size| size.as_const().is_none());
        let stands_for = stands_for.as_ref().map(Tensor::unclaimed);
        let traced = Traced { frame: self.id, value, stands_for, afterwards: OnceLock::new() };
        let mut node = TensorNode::new(ty, Backing::Traced(traced));
        node.symbols = is_dynamic.then(|| self.symbols.clone());
        node
    }

    /// The value that stands for the live `tensor` as an operand: detached, under `no_grad`.
    pub fn operand(&mut self, tensor: &Tensor) -> Result<Value> {
        let value = self.value(tensor)?;
        if Mode::current().records_grad || !tensor.dtype().is_float() {
            return Ok(value);
        }
        self.builder.push(Op::Detach, &[value]).lift()
    }

    /// The value that stands for the live `tensor`. Only roots are captured, and their views are
    /// taken here, so that the graph shows all the sharing that there is.
    pub fn value(&mut self, tensor: &Tensor) -> Result<Value> {
        let (mut base, mut untaken) = (tensor, Vec::new());
        let known = loop {
            match base.backing() {
                Backing::View(_) if let Some((_, value)) = self.views.get(&base.identity()) => {
                    break *value;
                }
                Backing::View(view) => {
                    untaken.push((base, view));
                    base = view.base();
                }
                Backing::Traced(traced) if traced.frame == self.id => break traced.value,
                Backing::Number(value) => {
                    break self.builder.push(Op::Const(*value, base.ty().clone()), &[]).lift()?;
                }
                _ => {
                    note_placement(base.placement());
                    let declare = || (base.clone(), self.builder.param(base.ty().clone()));
                    break self.captures.entry(base.identity()).or_insert_with(declare).1;
                }
            }
        };
        untaken.into_iter().try_rfold(known, |base, (tensor, view)| {
            let outer_origin = self.builder.set_origin(view.origin.clone());
            let value = self.builder.push(view.op.clone(), &[base]).lift()?;
            self.builder.set_origin(outer_origin);
            self.views.insert(tensor.identity(), (tensor.clone(), value));
            Ok(value)
        })
    }
}
