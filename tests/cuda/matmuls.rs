//! Matrix products: each tile, each way round, with and without tensor cores.

use cranegrad::cuda::Architecture;
use cranegrad::{DType, Device, Result, Tensor, jit};

use crate::support::{Way, integers, wave};
use crate::{assert_like_cpu, assert_same, gpu, gpus, on};

fn assert_exact(
    device: Device,
    dtype: DType,
    [batch, m, k, n]: [usize; 4],
    are_transposed: [bool; 2],
) -> Result<()> {
    let operand = |side: usize, [rows, columns]: [usize; 2]| {
        integers(
            &if are_transposed[side] { [batch, columns, rows] } else { [batch, rows, columns] },
            dtype,
        )
    };
    let args = [operand(0, [m, k])?, operand(1, [k, n])?];
    let product = jit(|args: &[Tensor; 2]| {
        let [a, b] =
            [0, 1].map(|side| args[side].transpose(1, 1 + i64::from(are_transposed[side])));
        a?.matmul(&b?)
    });
    eprintln!("{dtype} {batch} x {m} x {k} x {n}, transposed {are_transposed:?}, on {device}");
    assert_same(&product.call(&on(device, &args))?, &product.call(&args)?, 0.0);
    Ok(())
}

#[test]
fn operands_may_lie_either_way_round() -> Result<()> {
    for (dtype, &device) in [DType::F16, DType::BF16]
        .into_iter()
        .flat_map(|dtype| gpus().iter().map(move |gpu| (dtype, gpu)))
        .chain([(DType::F32, &gpu()), (DType::F64, &gpu())])
    {
        for are_transposed in [[false, false], [false, true], [true, false], [true, true]] {
            assert_exact(device, dtype, [2, 40, 72, 48], are_transposed)?;
            assert_exact(device, dtype, [1, 33, 37, 19], are_transposed)?;
        }
    }
    Ok(())
}

#[test]
fn large_results_have_larger_tiles() -> Result<()> {
    assert_exact(gpu(), DType::F64, [1, 520, 6, 513], [false, true])?;
    assert_exact(gpu(), DType::F16, [3, 304, 40, 296], [true, false])?;
    assert_exact(gpu(), DType::F32, [1, 1500, 4, 1400], [false, false])?;
    assert_exact(gpu(), DType::BF16, [1, 1496, 8, 1408], [false, true])
}

#[test]
fn thin_long_and_empty_products_are_right() -> Result<()> {
    for sizes in [
        [1, 1, 300, 70],
        [2, 70, 300, 1],
        [1, 8, 4096, 8],
        [2, 5, 3001, 6],
        [1, 4, 0, 4],
        [0, 4, 4, 4],
    ] {
        assert_exact(gpu(), DType::F32, sizes, [false, true])?;
    }
    assert_exact(gpu(), DType::I32, [2, 9, 20, 9], [false, false])
}

#[test]
fn a_dynamic_number_of_terms_is_split_too() -> Result<()> {
    let gram = jit(|x: &Tensor| x.transpose(0, 1)?.matmul(x));
    for rows in [0, 3, 16, 1003] {
        let x = integers(&[rows, 6], DType::F32)?;
        assert_same(&gram.call(&on(gpu(), &x).dynamic(0)?)?, &x.transpose(0, 1)?.matmul(&x)?, 0.0);
    }
    assert_eq!(gram.compiles(), 1);
    Ok(())
}

#[test]
fn a_layer_is_one_kernel_that_uses_tensor_cores_where_they_take_its_dtype() -> Result<()> {
    let layer = |args: &[Tensor]| args[0].linear(&args[1], Some(&args[2]))?.gelu();
    let args =
        |dtype| [&[50, 64][..], &[40, 64], &[40]].map(|shape| wave(shape).to(dtype).unwrap());
    for &architecture in Architecture::ALL {
        for dtype in [DType::F16, DType::BF16, DType::F32] {
            let report = jit(layer).inspect_ptx(&args(dtype)[..], architecture)?;
            assert_eq!((report.matmuls, report.kernels.len(), report.ptx.len()), (1, 0, 1));
            let has_cores =
                dtype == DType::F16 || (dtype == DType::BF16 && architecture > Architecture::Sm75);
            assert_eq!(report.ptx[0].contains("mma.sync"), has_cores, "{dtype} on {architecture}");
        }
    }
    assert_like_cpu(gpu(), Way::Jit, &layer, &args(DType::F32), 1e-5)?;
    assert_like_cpu(gpu(), Way::Jit, &layer, &args(DType::BF16), 1e-2)
}

#[test]
fn an_operand_need_not_be_aligned() -> Result<()> {
    let square = jit(|x: &Tensor| x.matmul(x));
    let host = integers(&[16 * 16 + 3], DType::F16)?;
    for offset in [0, 3, 0] {
        let run = |x: &Tensor| square.call(&x.narrow(0, offset, 16 * 16)?.view([16, 16])?);
        assert_same(&run(&on(gpu(), &host))?, &run(&host)?, 0.0);
    }
    Ok(())
}

#[test]
fn slabs_are_copied_asynchronously_from_sm_80_on() -> Result<()> {
    for &architecture in Architecture::ALL {
        for dtype in [DType::F16, DType::F32, DType::F64] {
            let x = integers(&[64, 64], dtype)?;
            let report = jit(|x: &Tensor| x.matmul(x)).inspect_ptx(&x, architecture)?;
            assert_eq!(report.ptx[0].contains("cp.async.cg"), architecture >= Architecture::Sm80);
        }
    }
    Ok(())
}

#[test]
fn a_split_product_keeps_its_epilogue() -> Result<()> {
    let layer = |args: &[Tensor]| args[0].linear(&args[1], Some(&args[2]))?.tanh();
    for (dtype, tolerance) in [(DType::F32, 1e-4), (DType::BF16, 2e-2)] {
        let args =
            [&[9, 1000][..], &[131, 1000], &[131]].map(|shape| wave(shape).to(dtype).unwrap());
        assert_eq!(jit(layer).inspect_ptx(&args[..], Architecture::Sm80)?.ptx.len(), 2);
        assert_like_cpu(gpu(), Way::Jit, &layer, &args, tolerance)?;
    }
    Ok(())
}
