//! Recording operations into graphs.
//!
//! Each thread has a stack of open traces: `jit` opens the outermost, and each `grad` one more.
//! [`apply`] is the one gate that every operation goes through. It appends to the innermost trace
//! or, if there is none, defers the work. A tensor from outside a trace becomes a parameter of it.

mod scope;
mod size;
mod symbols;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranegrad_ir::{Builder, Graph, Op, Origin, Type, Value};
use indexmap::IndexMap;
use smallvec::SmallVec;

pub(crate) use scope::op;
pub use size::Size;
pub(crate) use symbols::{Symbols, holds};

use crate::error::{IrResult, Result, ensure};
use crate::tensor::{Source, Tensor, deferred};

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// A tensor's place in a trace.
pub(crate) struct Traced {
    frame: u64,
    value: Value,
    pub symbols: Arc<Symbols>,
}

/// One open trace.
struct Frame {
    id: u64,
    symbols: Arc<Symbols>,
    builder: Builder,
    /// The tensors from outside, by identity, with the parameters that stand for them.
    captures: IndexMap<usize, (Tensor, Value)>,
}

/// A finished trace. The graph takes the declared parameters, and then the captures.
pub(crate) struct Recording<R> {
    pub graph: Graph,
    pub captures: Vec<Tensor>,
    pub output: R,
}

/// Traces `body`. It gets a tensor for each of `params`, and gives the graph's results and anything
/// else that it wants to keep.
pub(crate) fn record<R>(
    symbols: Arc<Symbols>,
    params: impl IntoIterator<Item = Type>,
    body: impl FnOnce(Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
) -> Result<Recording<R>> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    /// Closes the trace however `body` ends, a panic included.
    struct Open(usize);
    impl Drop for Open {
        fn drop(&mut self) {
            FRAMES.with_borrow_mut(|frames| frames.truncate(self.0));
        }
    }

    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let mut frame = Frame { id, symbols, builder: Builder::new(), captures: IndexMap::new() };
    let params: Vec<_> = params.into_iter().map(|ty| frame.builder.param(ty)).collect();
    let params = params.into_iter().map(|value| frame.tensor(value)).collect();
    let _open = FRAMES.with_borrow_mut(|frames| {
        frames.push(frame);
        Open(frames.len() - 1)
    });

    let (results, output) = body(params)?;
    results.iter().try_for_each(check_live)?;
    let mut frame = FRAMES.with_borrow_mut(Vec::pop).expect("the trace is still open");
    let results = results.iter().map(|result| frame.value(result)).collect::<Result<Vec<_>>>()?;
    let captures = frame.captures.into_values().map(|(tensor, _)| tensor).collect();
    Ok(Recording { graph: frame.builder.finish(results), captures, output })
}

/// The symbols of this thread's open traces, if it has any.
pub(crate) fn current_symbols() -> Option<Arc<Symbols>> {
    FRAMES.with_borrow(|frames| frames.last().map(|frame| frame.symbols.clone()))
}

/// Refuses a traced tensor whose trace is not open on this thread.
pub(crate) fn check_live(tensor: &Tensor) -> Result<()> {
    let Source::Traced(traced) = tensor.source() else { return Ok(()) };
    let is_open = FRAMES.with_borrow(|frames| frames.iter().any(|frame| frame.id == traced.frame));
    ensure!(
        is_open,
        TraceEnded,
        "a traced tensor was used after its trace had ended, or on another thread; \
         return it from the traced function to keep it"
    );
    Ok(())
}

/// Applies a primitive, as part of the operation that is running.
pub(crate) fn apply(op: Op, operands: &[&Tensor]) -> Result<Tensor> {
    apply_from(scope::origin(), op, operands)
}

/// Applies each instruction of `graph`, whose symbols are those of the open trace.
pub(crate) fn replay(graph: &Graph, args: impl IntoIterator<Item = Tensor>) -> Result<Vec<Tensor>> {
    graph.replay(args, |inst, operands: &[Tensor]| {
        let operands: SmallVec<[&Tensor; 3]> = operands.iter().collect();
        apply_from(inst.origin.clone(), inst.op.clone(), &operands)
    })
}

fn apply_from(origin: Option<Origin>, op: Op, operands: &[&Tensor]) -> Result<Tensor> {
    operands.iter().try_for_each(|operand| check_live(operand))?;
    if FRAMES.with_borrow(Vec::is_empty) {
        return deferred::defer(origin, op, operands);
    }
    FRAMES.with_borrow_mut(|frames| {
        let frame = frames.last_mut().expect("a trace is open");
        frame.builder.set_origin(origin);
        let operands = operands.iter().map(|operand| frame.value(operand));
        let operands = operands.collect::<Result<SmallVec<[_; 3]>>>()?;
        let (value, conditions) = frame.builder.push_with_conditions(op, &operands).lift()?;
        for (condition, fault) in conditions {
            ensure!(frame.symbols.holds(condition), Shape, "{fault}");
        }
        frame.symbols.check_legal(frame.builder.ty(value))?;
        Ok(frame.tensor(value))
    })
}

impl Frame {
    fn tensor(&self, value: Value) -> Tensor {
        let traced = Traced { frame: self.id, value, symbols: self.symbols.clone() };
        Tensor::from_source(self.builder.ty(value).clone(), Source::Traced(traced))
    }

    /// The value that stands for the live `tensor` in this trace.
    fn value(&mut self, tensor: &Tensor) -> Result<Value> {
        match tensor.source() {
            Source::Traced(traced) if traced.frame == self.id => Ok(traced.value),
            Source::Number(value) => {
                self.builder.push(Op::Const(*value, tensor.ty().clone()), &[]).lift()
            }
            _ => {
                let declare = || (tensor.clone(), self.builder.param(tensor.ty().clone()));
                Ok(self.captures.entry(tensor.identity()).or_insert_with(declare).1)
            }
        }
    }
}
