//! Limits on graphs. They are far above what real models need, and keep a runaway loop or recursion
//! from taking all the memory or all the stack.

use crate::{Inst, Op, Result, Size, Type, Value, ensure};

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
    /// The tally once the graph also has `op`, with so many operands and these results, within `depth` calls.
    pub fn with(
        mut self,
        op: &Op,
        operands: usize,
        results: &mut dyn Iterator<Item = &Type>,
        depth: usize,
    ) -> Result<Tally> {
        self.instructions += 1;
        let fits = self.instructions <= MAX_INSTRUCTIONS;
        ensure!(fits, Limit, "the graph exceeds the limit of {MAX_INSTRUCTIONS} instructions");
        let type_bytes = |ty: &Type| size_of::<Type>() + ty.rank() * size_of::<Size>();
        self.bytes += size_of::<Inst>() + operands * size_of::<Value>();
        self.bytes += results.map(type_bytes).sum::<usize>();
        let Some(call) = op.as_call() else { return Ok(self) };
        self.bytes += CALL_BYTES;
        let Some(body) = call.region() else { return Ok(self) };
        ensure!(depth < MAX_NESTING, Limit, "calls nest deeper than the limit of {MAX_NESTING}");
        for inst in body.insts() {
            let mut results = inst.results.iter().map(|&result| body.ty(result));
            self = self.with(&inst.op, inst.operands.len(), &mut results, depth + 1)?;
        }
        Ok(self)
    }
}

impl Size {
    /// Checks the limits on how long an expression is, and how deeply nested.
    pub fn check_limits(&self) -> Result<()> {
        if self.as_const().is_some() {
            return Ok(());
        }
        let fault = "a dynamic size exceeds the limit of";
        let (nesting, atoms) = (self.nesting(), self.atom_count());
        ensure!(nesting <= MAX_SIZE_NESTING, Limit, "{fault} {MAX_SIZE_NESTING} nested functions");
        ensure!(atoms <= MAX_SIZE_ATOMS, Limit, "{fault} {MAX_SIZE_ATOMS} symbols and functions");
        Ok(())
    }
}
