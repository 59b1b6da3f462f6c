//! MPI's all-reduce as a custom op, for this example and for `llama`.

mod all_reduce;

pub use all_reduce::{AllReduce, sum_over_ranks};
