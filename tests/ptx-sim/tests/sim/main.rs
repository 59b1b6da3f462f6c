//! Tests of the simulator, through its public interface.
//!
//! If the variable `PTXAS` holds the path of NVIDIA's assembler, every text is also given to that.
//! It must accept what the simulator accepts, and refuse what the simulator calls malformed.

mod cases;
mod conversions;
mod copies;
mod counts;
mod driver;
mod failures;
mod kernels;
mod races;
mod support;
mod warps;
