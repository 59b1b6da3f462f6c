//! What the kernels have in common: how their arrays are described, and how they are run.

use crate::{Axis, Element, Vectors};

/// A kernel for operands of known sizes and strides. It deals out its own tasks.
pub trait Operation: Send + Sync {
    /// What a run takes.
    fn needs(&self) -> Needs;

    /// The copy of an operand that it works from, if that is worth keeping between runs.
    fn packing(&self) -> Option<Packing> {
        None
    }

    /// Makes the copy that [`Operation::packing`] describes, at `to`.
    ///
    /// # Safety
    /// As for [`Operation::run`], and `to` must start a cache line and have the packing's bytes.
    unsafe fn pack(&self, memory: &Memory, to: *mut u8, workers: &dyn Workers) {
        let _ = (memory, to, workers);
    }

    /// Sets every element of the results.
    ///
    /// # Safety
    /// The processor must have the vectors of its [`Setting`]. The arrays must be as their layouts
    /// say, and the scratch as [`Operation::needs`] does. Nothing else may use results or scratch.
    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers);
}

/// The threads of a run.
pub trait Workers {
    /// How many there are.
    fn count(&self) -> usize;

    /// Calls `task` with each number below `tasks`, and with the scratch of the thread that runs it.
    ///
    /// # Safety
    /// The calls may be on several threads at once, so none may touch what another writes.
    unsafe fn run(&self, tasks: usize, task: &dyn Fn(usize, *mut u8));
}

/// What an [`Operation`] takes. Scratch starts on a cache line, and may hold anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// The scratch of each thread.
    pub scratch_bytes: usize,
    /// The scratch that the threads share.
    pub shared_bytes: usize,
    /// Roughly how many multiply-adds would take as long.
    pub work: usize,
}

/// Where the arrays of a run are. Each pointer is to the element at position 0 of every dim.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    /// The operands.
    pub operands: &'a [*const u8],
    /// The results. Each fills its memory, with its dims in any order.
    pub results: &'a [*mut u8],
    /// The scratch that the threads share.
    pub shared: *mut u8,
    /// What [`Operation::pack`] has made of an equal operand, if that was kept.
    pub packed: Option<*const u8>,
}

/// A copy of an operand, in the order in which a kernel reads it.
#[derive(Clone, Debug)]
pub struct Packing {
    /// The position of the operand.
    pub operand: usize,
    /// The size of the copy.
    pub bytes: usize,
    /// Equal for two packings only if they make the same of the same memory.
    pub key: String,
}

/// What a kernel is made for.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The vector instructions to use.
    pub vectors: Vectors,
    /// Whether a matmul of two `bf16` operands multiplies them in pairs. With AVX-512 that needs
    /// AVX512-BF16, and other vectors imitate it, for tests.
    pub pairs_bf16: bool,
    /// For tests: whether blocks are tiny, so that small arrays take the ways of large ones.
    pub is_miniature: bool,
    /// Whether a convolution may use Winograd's method, which bounds the error of a whole window and
    /// not that of each product.
    pub allows_winograd: bool,
}

/// How an array lies in memory, in elements.
#[derive(Clone, Debug)]
pub struct Layout {
    /// What it holds.
    pub element: Element,
    /// All its batch dims.
    pub batch: Axis,
    /// The size and the stride of each other dim.
    pub dims: Vec<(usize, isize)>,
}

impl Needs {
    /// What is enough for either of two operations. The work is that of the first.
    pub(crate) fn or(self, other: Needs) -> Needs {
        Needs {
            scratch_bytes: self.scratch_bytes.max(other.scratch_bytes),
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
            work: self.work,
        }
    }
}

impl Setting {
    /// A size of a block.
    pub(crate) fn size(self, real: usize, miniature: usize) -> usize {
        if self.is_miniature { miniature } else { real }
    }
}

impl Layout {
    pub(crate) fn size(&self, dim: usize) -> usize {
        self.dims[dim].0
    }

    pub(crate) fn stride(&self, dim: usize) -> isize {
        self.dims[dim].1
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        self.dims.iter().fold(self.batch.len(), |len, dim| len * dim.0)
    }

    /// Counts through these dims, in row-major order.
    pub(crate) fn axis<const N: usize>(&self, dims: [usize; N]) -> Axis {
        Axis::new(dims.map(|dim| self.dims[dim]))
    }

    /// The address of the element `offset` on from the start of one `member` of the batch.
    pub(crate) fn at(&self, base: *const u8, member: usize, offset: isize) -> *const u8 {
        base.wrapping_offset((self.batch.offset(member) + offset) * self.element.bytes() as isize)
    }
}

/// An operation with nothing to sum, whose results have so many bytes.
pub(crate) struct Zeros(pub Vec<usize>);

impl Zeros {
    pub fn like<'a>(results: impl IntoIterator<Item = &'a Layout>) -> Box<dyn Operation> {
        Box::new(Zeros(results.into_iter().map(|own| own.len() * own.element.bytes()).collect()))
    }
}

impl Operation for Zeros {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    unsafe fn run(&self, memory: &Memory, _: &dyn Workers) {
        for (result, &bytes) in memory.results.iter().zip(&self.0).filter(|own| *own.1 > 0) {
            // SAFETY: a result fills its memory.
            unsafe { result.write_bytes(0, bytes) };
        }
    }
}
