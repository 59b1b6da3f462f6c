//! Limits on graphs. They are far above what real models need, and keep a runaway loop or recursion
//! from taking all the memory or all the stack.

use crate::{Call, Graph, Op, Size, TypeError};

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

/// The instructions of a graph with `so_far` of them, once it has `op` too.
pub(crate) fn count_in(so_far: usize, op: &Op) -> Result<usize, TypeError> {
    let mut count = so_far;
    add(&mut count, op, 0).map(|()| count)
}

fn add(count: &mut usize, op: &Op, depth: usize) -> Result<(), TypeError> {
    *count += 1;
    if *count > MAX_INSTRUCTIONS {
        let cause = format!("the graph exceeds the limit of {MAX_INSTRUCTIONS} instructions");
        return Err(TypeError::Limit(cause));
    }
    let Some(body) = op.as_call().and_then(Call::region).map(Graph::insts) else { return Ok(()) };
    if depth == MAX_NESTING {
        return Err(TypeError::Limit(format!("calls nest deeper than the limit of {MAX_NESTING}")));
    }
    body.iter().try_for_each(|inst| add(count, &inst.op, depth + 1))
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
