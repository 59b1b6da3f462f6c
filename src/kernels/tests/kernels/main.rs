//! Each kernel against plain loops, with each set of vectors that this processor has.

mod attention;
mod bags;
mod convolution;
mod matmul;
mod quantized;
mod sort;
mod support;
mod window_argmax;
