//! The reference interpreter: the definition of what each primitive means.
//!
//! It is written to be read, not to be fast, and shares no code with the back ends. Float
//! arithmetic, whole sums and products included, is done in `f64` and rounded once.
//!
//! It runs the traced form too: views share real storage, writes change it, and an opaque call
//! refuses a layout that it cannot take. So it shows a missing clone or copy.

mod element;
mod literal;
mod memory;
mod primitive;
mod run;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;

pub(crate) use element::elementwise;
pub use literal::Literal;

use crate::{Graph, Inst, MAX_ELEMENTS, Need, Op, Size, Symbol, Type};
use memory::{Reference, read_all};

/// Why a graph could not be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InterpretError {
    /// The inputs or the sizes do not fit the graph.
    #[error("{0}")]
    Inputs(String),
    /// An index read from data is out of range.
    #[error("{op}: index {index} is out of range for size {size}")]
    Index {
        /// The [label](crate::Inst::label) of the gather or scatter.
        op: String,
        /// The index.
        index: i64,
        /// The size of the dim that it indexes.
        size: usize,
    },
    /// An operand of [`Op::Check`](crate::Op::Check) is false.
    #[error("{op}: {fault}")]
    Check {
        /// The label of the check.
        op: String,
        /// What is wrong.
        fault: String,
    },
    /// A value with this many elements could not be allocated.
    #[error("out of memory for a value of {0} elements")]
    OutOfMemory(usize),
    /// A write reached one element twice.
    #[error("{op}: several of the elements to write are one in memory")]
    Overlap {
        /// The label of the write.
        op: String,
    },
    /// An opaque call got a layout that it cannot take.
    #[error("{op}: operand {position} is not {need}")]
    Layout {
        /// The callee's name.
        op: String,
        /// The position of the operand.
        position: usize,
        /// What the call needs.
        need: Need,
    },
    /// A call failed.
    #[error("{op}: {}", cause.0)]
    Call {
        /// The callee's name.
        op: String,
        /// Why.
        cause: CallFailure,
    },
}

/// The error of a call. Two are equal if they read the same.
#[derive(Clone, Debug)]
pub struct CallFailure(pub Arc<dyn Error + Send + Sync>);

impl PartialEq for CallFailure {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl Eq for CallFailure {}

type Result<T> = std::result::Result<T, InterpretError>;

/// Evaluates `graph`. Each symbol takes its value from a parameter's dim that is just that symbol.
pub fn interpret(graph: &Graph, inputs: &[Literal]) -> Result<Vec<Literal>> {
    check_count(graph, inputs)?;
    graph.check_symbols_are_dims().map_err(InterpretError::Inputs)?;
    let mut sizes = vec![0; graph.symbol_count()];
    for (&param, input) in graph.params().iter().zip(inputs) {
        for (size, &actual) in graph.ty(param).shape.iter().zip(input.dims()) {
            if let Some(symbol) = size.as_var() {
                sizes[symbol.0 as usize] = actual as i64;
            }
        }
    }
    interpret_with_sizes(graph, inputs, &sizes)
}

/// Evaluates `graph`, where symbol `n` is `sizes[n]`. One that the graph defines needs an entry too.
pub fn interpret_with_sizes(
    graph: &Graph,
    inputs: &[Literal],
    sizes: &[i64],
) -> Result<Vec<Literal>> {
    interpret_in_place(graph, &mut inputs.to_vec(), sizes)
}

/// Evaluates `graph` as [`interpret_with_sizes`] does, and leaves in `inputs` what it has written to them.
/// Each input is a row-major storage of its own. After an error they are as they were.
pub fn interpret_in_place(
    graph: &Graph,
    inputs: &mut [Literal],
    sizes: &[i64],
) -> Result<Vec<Literal>> {
    let refuse = |cause| Err(InterpretError::Inputs(cause));
    check_count(graph, inputs)?;
    if sizes.iter().any(|&size| size < 0) {
        return refuse(format!("the sizes {sizes:?} include a negative one"));
    }
    let interpreter = Interpreter::new(sizes, graph.has_definitions());
    for (&param, input) in graph.params().iter().zip(&*inputs) {
        let ty = graph.ty(param);
        interpreter.note_read(ty);
        if ty.dtype != input.dtype() || interpreter.dims(ty)? != input.dims() {
            return refuse(format!("{}{:?} is no {ty}", input.dtype(), input.dims()));
        }
    }
    if let Some(broken) =
        graph.conditions_on_entry().iter().find(|condition| !condition.holds(sizes))
    {
        return refuse(format!("the sizes {sizes:?} break the condition {broken}"));
    }
    let args: Vec<_> = inputs.iter().cloned().map(Reference::fresh).collect();
    let results = read_all(&interpreter.run(graph, &args)?)?;
    inputs.clone_from_slice(&read_all(&args)?);
    Ok(results)
}

/// Evaluates one instruction of `graph`. A view or an `update` takes operands of any one dtype.
#[cfg(feature = "generate")]
pub(crate) fn interpret_inst(
    graph: &Graph,
    inst: &Inst,
    operands: Vec<Literal>,
    sizes: &[i64],
) -> Result<Vec<Literal>> {
    let operands: Vec<_> = operands.into_iter().map(Reference::fresh).collect();
    read_all(&Interpreter::new(sizes, false).step(graph, inst, &operands)?)
}

fn check_count(graph: &Graph, inputs: &[Literal]) -> Result<()> {
    let (given, wanted) = (inputs.len(), graph.params().len());
    let miscount = || InterpretError::Inputs(format!("{given} inputs for {wanted} parameters"));
    if given == wanted { Ok(()) } else { Err(miscount()) }
}

struct Interpreter {
    symbols: RefCell<Symbols>,
    /// Whether data decides some sizes, so that conditions must be checked on the way.
    has_definitions: bool,
}

#[derive(Clone)]
struct Symbols {
    values: Vec<i64>,
    /// Those that a `define` can no longer change.
    read: BTreeSet<Symbol>,
}

impl Interpreter {
    fn new(sizes: &[i64], has_definitions: bool) -> Interpreter {
        let symbols = Symbols { values: sizes.into(), read: BTreeSet::new() };
        Interpreter { symbols: symbols.into(), has_definitions }
    }

    fn illegal(&self, what: &dyn std::fmt::Display) -> InterpretError {
        InterpretError::Inputs(format!(
            "{what} is illegal for the sizes {:?}",
            self.symbols.borrow().values
        ))
    }

    fn size(&self, size: &Size) -> Result<i64> {
        let value = size.at(&self.symbols.borrow().values);
        value.ok_or_else(|| self.illegal(size))
    }

    fn dims(&self, ty: &Type) -> Result<Vec<usize>> {
        let dims = ty.dims_at(&self.symbols.borrow().values);
        Ok(dims.ok_or_else(|| self.illegal(ty))?.to_vec())
    }

    fn note_read(&self, ty: &Type) {
        let read = &mut self.symbols.borrow_mut().read;
        ty.shape.iter().for_each(|size| size.for_each_var(|symbol| read.extend([symbol])));
    }

    /// Checks the conditions of `inst`, which has no region, and notes the symbols that it reads.
    fn admit(&self, graph: &Graph, inst: &Inst) -> Result<()> {
        let Symbols { values, read } = &mut *self.symbols.borrow_mut();
        if !matches!(inst.op, Op::Define(_)) {
            read.extend(graph.symbols_of(inst));
        }
        let mut conditions =
            graph.infer(&inst.op, &inst.operands).into_iter().flat_map(|own| own.conditions);
        let Some((_, fault)) = conditions.find(|(condition, _)| !condition.holds(values)) else {
            return Ok(());
        };
        Err(InterpretError::Inputs(format!("{}: {fault}, with the sizes {values:?}", inst.label())))
    }

    fn define(&self, op: &str, symbol: Symbol, value: i64) -> Result<()> {
        let Symbols { values, read } = &mut *self.symbols.borrow_mut();
        let refuse = |fault| Err(InterpretError::Check { op: op.into(), fault });
        match values.get_mut(symbol.0 as usize) {
            _ if !(0..=MAX_ELEMENTS).contains(&value) => refuse(format!("{value} is no size")),
            Some(own) if *own == value || !read.contains(&symbol) => {
                *own = value;
                read.insert(symbol);
                Ok(())
            }
            _ => refuse(format!("{symbol} cannot become {value}")),
        }
    }
}
