//! What went wrong, and where.

use std::fmt;

/// The result of anything that the simulator does.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with as much of its place as applies.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Error {
    /// The rule that was broken.
    pub kind: ErrorKind,
    /// How it was broken.
    pub message: String,
    /// The name of the entry.
    pub kernel: Option<String>,
    /// The line of the PTX, counted from 1.
    pub line: Option<u32>,
    /// The block's `%ctaid`.
    pub block: Option<[u32; 3]>,
    /// The thread's `%tid`.
    pub thread: Option<[u32; 3]>,
}

/// The rules that a module, a call or a running kernel can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is malformed, or a name in it is undeclared or declared twice.
    Syntax,
    /// An instruction, modifier or directive is unknown to the simulator.
    Unsupported,
    /// An operand or a modifier does not suit the instruction's type.
    Type,
    /// The module's `.target` or `.version` lacks an instruction.
    Target,
    /// The ISA does not pin down a float instruction's result: it is `.approx`, `.full` or `.ftz`,
    /// or has no rounding modifier, which lets the assembler contract it.
    Inexact,
    /// The entry, shape, shared memory or parameters of a launch would be refused by a GPU.
    InvalidLaunch,
    /// An allocation does not fit in what is left of the device's capacity.
    OutOfMemory,
    /// An allocation is of no bytes, or what is freed is not the start of an allocation.
    InvalidValue,
    /// An access is not wholly inside one allocation or variable.
    OutOfBounds,
    /// An allocation is used, or freed again, after it was freed.
    UseAfterFree,
    /// An address is not a multiple of the size of the access.
    Misaligned,
    /// A byte is read that nothing has written.
    UnwrittenMemory,
    /// A register is used that holds no defined value.
    UndefinedRegister,
    /// The threads of a block do not all reach the same barrier.
    DivergentBarrier,
    /// The lanes at a `bra.uni` do not all go the same way.
    DivergentBranch,
    /// The lanes that reach a warp-wide instruction are not those that it names.
    MemberMask,
    /// Threads race for a byte of shared memory.
    SharedRace,
    /// Threads race for a byte of global memory.
    GlobalRace,
    /// A block has spent its budget of steps, and is probably in an endless loop.
    StepBudget,
    /// A thread has executed `trap`.
    Trap,
}

impl ErrorKind {
    #[cold]
    pub(crate) fn because(self, message: impl fmt::Display) -> Error {
        let message = message.to_string();
        Error { kind: self, message, kernel: None, line: None, block: None, thread: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = [
            self.kernel.as_ref().map(|kernel| format!("kernel `{kernel}`")),
            self.line.map(|line| format!("line {line}")),
            self.block.map(|block| format!("block {block:?}")),
            self.thread.map(|thread| format!("thread {thread:?}")),
        ];
        let place: Vec<_> = place.into_iter().flatten().collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(", "))?;
        }
        f.write_str(&self.message)
    }
}
