//! A parsed module, and what a launch must know of each kernel in it.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::inst::Inst;
use crate::memory::Space;

/// The kernels of one PTX text, checked and ready to launch on any [`Device`](crate::Device).
pub struct Module {
    pub(crate) kernels: Vec<Kernel>,
    /// A device gives these memory at the module's first launch, for as long as this is alive.
    pub(crate) globals: Arc<[Variable]>,
}

impl Module {
    /// Parses `text`, and checks its instructions against their operands and the module's target.
    pub fn parse(text: &str) -> Result<Module> {
        crate::text::parse(text)
    }

    /// The names of the kernels, in the order of the text.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The size of each parameter of `entry`, if there is such a kernel.
    pub fn parameter_bytes(&self, entry: &str) -> Option<Vec<usize>> {
        self.kernels.iter().find(|kernel| kernel.name == entry).map(Kernel::parameter_bytes)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Module").field(&self.entries().collect::<Vec<_>>()).finish()
    }
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub name: String,
    /// The parameters, and the variables outside global memory that the instructions name.
    pub variables: Vec<Variable>,
    pub registers: Vec<Register>,
    /// The last is an exit.
    pub insts: Vec<Inst>,
    /// From `.maxntid`.
    pub max_threads: Option<u64>,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
}

impl Kernel {
    pub fn parameter_bytes(&self) -> Vec<usize> {
        self.variables_in(Space::Param).filter_map(|parameter| parameter.bytes).collect()
    }

    pub fn variables_in(&self, space: Space) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(move |variable| variable.space == space)
    }

    /// What the variables of `space` take when they are laid end to end.
    pub fn bytes_in(&self, space: Space) -> usize {
        self.variables_in(space).fold(0, |end: usize, variable| {
            end.next_multiple_of(variable.align) + variable.bytes.unwrap_or(0)
        })
    }
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub space: Space,
    pub align: usize,
    /// `None` for dynamic shared memory, whose size the launch gives.
    pub bytes: Option<usize>,
    /// All the bytes of a `.const` or `.global` variable, and none of any other.
    pub initial: Vec<u8>,
}

/// What a register holds when a thread starts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Register {
    /// Nothing yet.
    Named(String),
    Constant(u64),
    /// An address in one of the module's globals.
    Global {
        index: usize,
        offset: u64,
    },
    Special(Special),
}

/// A special register, with its axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
}
