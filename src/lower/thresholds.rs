//! The sizes from which the ways of handling large data begin to pay. No result needs them.

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Thresholds {
    /// A smaller value stays in cache while it is held, so it is not computed again.
    pub released_bytes: u128,
    /// A smaller buffer is not worth tying its store to the end of a loop, to write it over another.
    pub reused_elements: i64,
    /// A matmul of fewer elements stays in cache as it is, and begins no tiled group.
    pub tiled_group_elements: i64,
    /// So many matrices keep threads busy in a tiled group without partial sums.
    pub tiled_group_matrices: i64,
    /// The fewest and the most rows in a tile of a tiled group. Each tile packs the matmuls' other operands.
    pub block_rows: [usize; 2],
    /// The shortest part of a matmul's K dimension that a thread takes.
    pub min_part_k: usize,
    /// The fewest columns in a strip of a scatter, and the fewest elements in a scatter that has strips.
    pub scatter_strips: [i64; 2],
    /// A kernel whose buffers take more than this uses non-temporal stores. Otherwise the next kernel
    /// may well find its results in cache.
    pub cached_bytes: usize,
    /// With AVX2, a shorter row gets no non-temporal stores: its ragged ends would cost more than they save.
    pub streamed_row_bytes: usize,
    /// A call with less work than this to share is done before a sleeping thread could join in.
    pub shared_work: i64,
    /// Whether the hand-written kernels have tiny blocks, and keep a packed operand at its first use.
    pub has_miniature_kernels: bool,
    /// Whether a convolution may use Winograd's method.
    pub allows_winograd: bool,
    pub gpu_tuning: GpuTuning,
}

/// The sizes that decide how work is spread over a GPU.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GpuTuning {
    /// The length of the pieces that a long innermost loop is cut into.
    pub piece: i64,
    /// The length of a piece that ends in a sum over its lanes.
    pub summed_piece: i64,
    /// With this many rows, there is no need to cut the innermost loop for more.
    pub plenty_of_rows: i64,
    /// So many lanes keep the device busy.
    pub busy_lanes: i64,
    /// A lane adds so many rows in turn sooner than a second kernel could start.
    pub short_chain: i64,
    /// How many elements a task reads for each one of its partial results, to make those cheap.
    pub reads_per_partial: i64,
    /// A vector loop of no more iterations is left to one warp, which needs no barrier.
    pub warp_span: i64,
    /// A lane that does more operations than this in a task sums `f32` in `f64`.
    pub long_work: i64,
    /// Scratch of more bytes is in global memory.
    pub shared_bytes: i64,
    /// Beyond so many blocks, each takes several tasks.
    pub max_blocks: i64,
    /// With fewer elements in its result, a matmul is split along its K dimension.
    pub busy_matmul: i64,
    /// The shortest part of a split matmul's K dimension.
    pub min_part_k: i64,
    /// The least size, and the fewest multiply-adds, of a matmul that goes to cuBLAS.
    pub blas_matmul: [i64; 2],
}

impl Thresholds {
    pub const REAL: Thresholds = Thresholds {
        released_bytes: 256 << 10,
        reused_elements: 1 << 12,
        tiled_group_elements: 1 << 16,
        tiled_group_matrices: 4,
        block_rows: [96, 256],
        min_part_k: 1 << 11,
        scatter_strips: [32, 1 << 18],
        cached_bytes: 24 << 20,
        streamed_row_bytes: 4096,
        shared_work: 1 << 20,
        has_miniature_kernels: false,
        allows_winograd: true,
        gpu_tuning: GpuTuning {
            piece: 2048,
            summed_piece: 8192,
            plenty_of_rows: 1024,
            busy_lanes: 1 << 16,
            short_chain: 32,
            reads_per_partial: 12,
            warp_span: 512,
            long_work: 1 << 12,
            shared_bytes: 48 << 10,
            max_blocks: 1 << 20,
            busy_matmul: 1 << 19,
            min_part_k: 256,
            blas_matmul: [128, 1 << 30],
        },
    };

    /// For tests: a program that the interpreter can check then takes the ways of a large one.
    #[cfg(feature = "generate")]
    pub const MINIATURE: Thresholds = Thresholds {
        released_bytes: 0,
        reused_elements: 0,
        tiled_group_elements: 0,
        tiled_group_matrices: 0,
        block_rows: [2, 3],
        min_part_k: 2,
        scatter_strips: [1, 0],
        cached_bytes: 0,
        streamed_row_bytes: 0,
        shared_work: 0,
        has_miniature_kernels: true,
        allows_winograd: true,
        gpu_tuning: GpuTuning {
            piece: 24,
            summed_piece: 160,
            plenty_of_rows: 4,
            busy_lanes: 1 << 11,
            short_chain: 3,
            reads_per_partial: 2,
            warp_span: 0,
            long_work: 16,
            shared_bytes: 256,
            max_blocks: 3,
            busy_matmul: 1 << 12,
            min_part_k: 3,
            blas_matmul: [1, 1],
        },
    };
}
