//! Limits on graphs. They are far above what real models need, and keep a runaway loop or recursion
//! from taking all the memory or all the stack.

use crate::{Graph, Inst, Op, Size, Type, TypeError, Value};

/// The most instructions that a graph may have. A call's body counts in full, at each call.
pub const MAX_INSTRUCTIONS: usize = 1 << 23;

/// How deep calls may nest. Whatever walks a graph recurses that far.
pub const MAX_NESTING: usize = 32;

/// The longest text that is parsed.
pub const MAX_TEXT_BYTES: usize = 1 << 30;

/// The highest number of a symbol in text, or in a graph whose inputs give the symbols their values.
pub(crate) const MAX_SYMBOL: u32 = u16::MAX as u32;

/// How deep the functions in a size may nest.
pub(crate) const MAX_SIZE_NESTING: usize = 64;

/// The most symbols and functions that a size may show when it is printed.
const MAX_SIZE_ATOMS: usize = 1 << 14;

/// What a call holds besides its body: its callee, and the state of a hand-written derivative.
const CALL_BYTES: usize = 2048;

/// How much a graph holds. A call's body counts in full, at each call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    instructions: usize,
    /// An estimate.
    pub bytes: usize,
}

impl Tally {
    /// The tally once the graph also has `op`, with so many operands and these results.
    pub fn with<'a>(
        mut self,
        op: &Op,
        operands: usize,
        results: impl Iterator<Item = &'a Type>,
    ) -> Result<Tally, TypeError> {
        self.add(op, operands, results, 0).map(|()| self)
    }

    fn add<'a>(
        &mut self,
        op: &Op,
        operands: usize,
        results: impl Iterator<Item = &'a Type>,
        depth: usize,
    ) -> Result<(), TypeError> {
        self.instructions += 1;
        if self.instructions > MAX_INSTRUCTIONS {
            let cause = format!("the graph exceeds the limit of {MAX_INSTRUCTIONS} instructions");
            return Err(TypeError::Limit(cause));
        }
        let type_bytes = |ty: &Type| size_of::<Type>() + ty.rank() * size_of::<Size>();
        self.bytes += size_of::<Inst>() + operands * size_of::<Value>();
        self.bytes += results.map(type_bytes).sum::<usize>();
        let Some(call) = op.as_call() else { return Ok(()) };
        self.bytes += CALL_BYTES;
        let Some(body) = call.region() else { return Ok(()) };
        if depth == MAX_NESTING {
            let cause = format!("calls nest deeper than the limit of {MAX_NESTING}");
            return Err(TypeError::Limit(cause));
        }
        body.insts().iter().try_for_each(|inst| self.add_inst(body, inst, depth + 1))
    }

    fn add_inst(&mut self, graph: &Graph, inst: &Inst, depth: usize) -> Result<(), TypeError> {
        let results = inst.results.iter().map(|&result| graph.ty(result));
        self.add(&inst.op, inst.operands.len(), results, depth)
    }
}

impl Size {
    /// Checks the limits on how long an expression is, and how deeply nested.
    pub fn check_limits(&self) -> Result<(), TypeError> {
        let cause = match () {
            _ if self.as_const().is_some() => return Ok(()),
            _ if self.nesting() > MAX_SIZE_NESTING => {
                format!("{MAX_SIZE_NESTING} nested functions")
            }
            _ if self.atom_count() > MAX_SIZE_ATOMS => {
                format!("{MAX_SIZE_ATOMS} symbols and functions")
            }
            _ => return Ok(()),
        };
        Err(TypeError::Limit(format!("a dynamic size exceeds the limit of {cause}")))
    }
}
