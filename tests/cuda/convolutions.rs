//! Convolutions whose results are too small to fill a GPU.

use cranegrad::cuda::Architecture;
use cranegrad::{Result, Tensor, jit};

use crate::support::{wave, with_gradients};
use crate::{assert_same, gpu, on};

#[test]
fn a_long_sum_over_examples_channels_or_windows_is_split() -> Result<()> {
    let convolution = |args: &[Tensor]| args[0].conv1d(&args[1], None);
    let integers = |shape: &[usize]| wave(shape).mul(3)?.round();
    for (input, weight) in [
        ([6, 2, 200], [2, 2, 3]),
        ([7, 2, 160], [2, 2, 3]),
        ([1, 300, 8], [2, 300, 3]),
        ([1, 2, 1200], [2, 2, 3]),
    ] {
        let step = jit(|args: &[Tensor]| with_gradients(&convolution, args));
        let args = [integers(&input)?, integers(&weight)?];
        assert_same(&step.call(&on(gpu(), &args)[..])?, &step.call(&args[..])?, 0.0);
        let report = step.inspect_ptx(&args[..], Architecture::Sm80)?;
        assert!(report.ptx.iter().any(|module| module.contains(".entry epilogue")), "{report}");
    }
    Ok(())
}
