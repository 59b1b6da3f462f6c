//! The sizes from which the ways of handling large data begin to pay. No result needs them.

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Thresholds {
    /// A smaller value stays in cache while it is held, so it is not computed again.
    pub released_bytes: u128,
    /// A smaller buffer is not worth tying its store to the end of a loop, to write it over another.
    pub reused_elements: i64,
    /// A product of fewer elements stays in cache as it is, and begins no band.
    pub band_elements: i64,
    /// So many matrices keep threads busy in a band without partial sums.
    pub band_matrices: i64,
    /// The fewest and the most rows in a band's block. Each block packs the products' other operands.
    pub block_rows: [usize; 2],
    /// The fewest terms in a part of a product's sums.
    pub part_terms: usize,
    /// A kernel whose buffers take more than this stores past the cache. Otherwise the next one may
    /// well find its results there.
    pub cached_bytes: usize,
    /// A call with less work than this to share is done before a sleeping thread could join in.
    pub shared_work: i64,
}

impl Thresholds {
    pub const REAL: Thresholds = Thresholds {
        released_bytes: 256 << 10,
        reused_elements: 1 << 12,
        band_elements: 1 << 16,
        band_matrices: 4,
        block_rows: [96, 256],
        part_terms: 1 << 11,
        cached_bytes: 24 << 20,
        shared_work: 1 << 20,
    };

    /// For tests: a program that the interpreter can check then takes the ways of a large one.
    #[cfg(feature = "generate")]
    pub const MINIATURE: Thresholds = Thresholds {
        released_bytes: 0,
        reused_elements: 0,
        band_elements: 0,
        band_matrices: 0,
        block_rows: [2, 3],
        part_terms: 2,
        cached_bytes: 0,
        shared_work: 0,
    };
}
