//! How kernels use a GPU: its sectors, its banks and its blocks.

use cranegrad::{DType, Result, Tensor, jit};
use simulated_gpu::Counts;

use crate::support::{Unary, integers};
use crate::{Meter, assert_same, bytes, on};

/// The counts of each kernel of `function`, which must give what it does on the CPU. The `dynamic` dims are such.
fn kernels(function: Unary, x: &Tensor, dynamic: &[i64]) -> Result<Vec<Counts>> {
    let (meter, function) = (Meter::new(), jit(|x: &Tensor| function(x)));
    let moved = dynamic.iter().try_fold(on(meter.device, x), |x, &dim| x.dynamic(dim))?;
    cranegrad::eval(&moved)?;
    let (result, kernels) = meter.kernels(|| function.call(&moved))?;
    assert_same(&result, &function.call(x)?, 0.0);
    Ok(kernels)
}

/// The active blocks of the kernel that moves the most.
fn blocks(kernels: &[Counts]) -> u64 {
    kernels.iter().max_by_key(|own| own.moved_bytes).unwrap().active_blocks
}

#[test]
fn a_transpose_uses_whole_sectors_on_both_sides() -> Result<()> {
    let transposed: Unary = &|x| x.transpose(-2, -1)?.contiguous();
    for dtype in [DType::BF16, DType::F32, DType::F64] {
        for (shape, dynamic) in
            [([1, 320, 192], &[][..]), ([6, 48, 160], &[]), ([2, 96, 112], &[1, 2])]
        {
            let x = integers(&shape, dtype)?;
            let [counts] = kernels(transposed, &x, dynamic)?[..] else { panic!("{shape:?}") };
            let got = (counts.sector_use(), counts.moved_bytes);
            assert_eq!(got, (1.0, 2 * bytes(&x)), "{dtype}{shape:?}");
        }
    }
    kernels(transposed, &integers(&[3, 67, 131], DType::I8)?, &[]).map(drop)
}

#[test]
fn a_long_running_sum_has_many_blocks() -> Result<()> {
    for (dtype, dynamic) in [(DType::F32, &[][..]), (DType::I64, &[1]), (DType::F64, &[0, 1])] {
        let x = integers(&[2, 100_001], dtype)?;
        assert!(blocks(&kernels(&|x| x.cumsum(1), &x, dynamic)?) >= 96, "{dtype}");
    }
    for len in [0, 1, 2047, 2048, 4096, 4097] {
        kernels(&|x| x.cumsum(1)?.add(x), &integers(&[2, len, 3], DType::F32)?, &[1])?;
    }
    Ok(())
}

#[test]
fn running_sums_down_columns_use_whole_sectors() -> Result<()> {
    let counts = kernels(&|x| x.cumsum(0), &integers(&[200, 512], DType::F32)?, &[])?;
    assert_eq!(counts.into_iter().sum::<Counts>().sector_use(), 1.0);
    Ok(())
}

#[test]
fn a_sum_is_divided_by_its_real_sizes() -> Result<()> {
    for (shape, dim, launches, least) in [
        ([2, 400_000], 1, 2, 96),
        ([512, 100], 1, 1, 128),
        ([20_000, 16], 0, 2, 128),
        ([40, 1 << 16], 0, 1, 32),
    ] {
        let x = integers(&shape, DType::F32)?;
        let counts = kernels(&|x| x.sum(&[dim], false), &x, &[0, 1])?;
        assert!(counts.len() == launches && blocks(&counts) >= least, "{shape:?}: {counts:?}");
    }
    Ok(())
}

#[test]
fn a_product_is_divided_by_its_real_sizes() -> Result<()> {
    let gram: Unary = &|x| x.transpose(0, 1)?.matmul(x)?.relu();
    for (shape, launches, least) in [([20_000, 8], 2, 64), ([100, 8], 1, 1), ([16, 800], 1, 128)] {
        let counts = kernels(gram, &integers(&shape, DType::F32)?, &[0, 1])?;
        assert!(counts.len() == launches && blocks(&counts) >= least, "{shape:?}: {counts:?}");
    }
    Ok(())
}

#[test]
fn products_use_whole_sectors_and_seldom_meet_in_a_bank() -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        for (left, right) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let product = |x: &Tensor| x.transpose(0, left)?.matmul(&x.transpose(0, right)?);
            let [counts] = kernels(&product, &integers(&[128, 128], dtype)?, &[])?[..] else {
                panic!()
            };
            let is_thrifty =
                counts.sector_use() == 1.0 && counts.bank_conflicts * 10 <= counts.shared_turns;
            assert!(is_thrifty, "{dtype}, transposed {left} and {right}: {counts:?}");
        }
    }
    Ok(())
}
