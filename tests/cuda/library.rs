//! The large matmuls that go to cuBLAS. Generated programs send it small ones, of every layout.

use std::sync::atomic::Ordering;

use cranegrad::cuda::Architecture;
use cranegrad::{DType, Result, Tensor, jit};

use crate::support::wave;
use crate::{assert_same, on};

#[test]
fn a_large_product_goes_to_the_library_and_keeps_its_epilogue() -> Result<()> {
    let (simulated, log) = simulated_gpu::with_log(Architecture::Sm89, 1 << 30);
    let named = std::env::var("CRANEGRAD_DEVICE").ok().map(|name| name.parse()).transpose()?;
    let device = named.unwrap_or(simulated);
    let layer = jit(|[x, weight]: &[Tensor; 2]| x.narrow(1, 8, 4096)?.linear(weight, None)?.relu());
    for (rows, dtype, products) in [(3, DType::F32, 0), (520, DType::F32, 1), (520, DType::BF16, 2)]
    {
        let integers = |shape: [usize; 2]| wave(&shape).round()?.to(dtype);
        let args = [integers([rows, 4112])?, integers([512, 4096])?];
        assert_same(&layer.call(&on(device, &args))?, &layer.call(&args)?, 0.0);
        assert!(named.is_some() || log.library_products.load(Ordering::Relaxed) == products);
    }
    Ok(())
}
