//! Fused kernels, at the sizes where each way of spreading work begins.

use cranegrad::{
    AttentionOptions, ConvOptions, DType, ErrorKind, Result, Tensor, grad, jit, scan,
    value_and_grad,
};

use crate::support::{Classifier, Way, assert_close, assert_fails, values, vector, wave};
use crate::{assert_like_cpu, assert_same, gpu, on};

fn like_cpu(function: impl Fn(&[Tensor]) -> Result<Tensor>, shapes: &[&[usize]]) -> Result<()> {
    let args: Vec<_> = shapes.iter().map(|shape| wave(shape)).collect();
    assert_like_cpu(gpu(), Way::Jit, &function, &args, 2e-5)
}

fn ptx(function: impl Fn(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Vec<String>> {
    Ok(jit(|x: &Tensor| function(x)).inspect(&on(gpu(), x))?.ptx)
}

#[test]
fn elementwise_work_moves_16_bytes_at_a_time() -> Result<()> {
    for (dtype, access) in [(DType::F32, "v4.f32"), (DType::BF16, "v4.u32"), (DType::F64, "v2.f64")]
    {
        let modules = ptx(|x| x.mul(x)?.add(1), &wave(&[100, 64]).to(dtype)?)?;
        let has = |instruction: &str| modules[0].contains(&format!("{instruction}.{access}"));
        assert!(modules.len() == 1 && has("ld.global.nc") | has("ld.global") && has("st.global"));
    }
    Ok(())
}

#[test]
fn rows_of_any_length_are_normalised() -> Result<()> {
    // Part of a warp, a warp, a block, and scratch that is too large for shared memory.
    for (rows, len) in [(70, 9), (33, 256), (9, 1001), (8, 2048), (8, 13_000)] {
        let norm = |args: &[Tensor]| {
            args[0].add(&args[1])?.layer_norm([len], Some(&args[2]), Some(&args[2]), 1e-5)
        };
        like_cpu(norm, &[&[rows, len], &[rows, len], &[len]])?;
        like_cpu(|args| args[0].mul(3)?.softmax(-1), &[&[rows, len]])?;
    }
    Ok(())
}

#[test]
fn a_large_sum_across_rows_has_a_kernel_of_its_own() -> Result<()> {
    // Among the passes over each row, every task would need a copy of the whole sum.
    let backward = jit(|(x, bias): (&Tensor, &Tensor)| {
        grad(bias, |bias| x.add(bias)?.softmax(-1)?.sin()?.sum_all())
    });
    let (x, bias) = (wave(&[8, 256, 256]), wave(&[256, 256]));
    let report = backward.inspect_ptx((&x, &bias), "sm_90".parse()?)?;
    let tasks = report.kernels.iter().filter_map(|kernel| {
        kernel.loops.split_once("for task in 0..")?.1.split_once(' ')?.0.parse().ok()
    });
    assert_eq!(tasks.collect::<Vec<usize>>(), [2048, 256]);
    Ok(())
}

#[test]
fn sums_and_maxima_go_along_any_dims() -> Result<()> {
    let shapes: [&[usize]; 4] = [&[3, 5, 20_000], &[700, 6, 36], &[2, 3000, 4], &[40, 300, 7]];
    for shape in shapes {
        for dims in [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]] {
            let both = jit(|x: &Tensor| Ok((x.sum(dims, false)?, x.amax(dims, false)?)));
            assert_same(&both.call(&on(gpu(), &wave(shape)))?, &both.call(&wave(shape))?, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn a_long_sum_takes_two_stages_and_does_not_drift() -> Result<()> {
    for (shape, dim) in [([1, 1 << 20], 1), ([1 << 17, 4], 0)] {
        let tenths = Tensor::from_vec(vec![0.1_f32; shape[0] * shape[1]], shape)?;
        let sum = |x: &Tensor| x.sum(&[dim], false);
        assert_eq!(ptx(sum, &tenths)?.len(), 2);
        let want = vec![f64::from(0.1_f32) * shape[dim as usize] as f64; shape[1 - dim as usize]];
        for x in [on(gpu(), &tenths), on(gpu(), &tenths).dynamic(dim)?] {
            assert_close(&jit(sum).call(&x)?, &want, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn views_at_any_offset_are_read() -> Result<()> {
    let (host, shifted) =
        (wave(&[4100]), jit(|(a, b): (&Tensor, &Tensor)| a.mul(2)?.sub(b.flip(&[0])?)));
    let device = on(gpu(), &host);
    for offset in 0..4 {
        let run = |x: &Tensor| shifted.call((&x.narrow(0, offset, 4096)?, &x.narrow(0, 0, 4096)?));
        assert_same(&run(&device)?, &run(&host)?, 0.0);
    }
    like_cpu(|args| args[0].transpose(0, 1)?.add(&args[1]), &[&[70, 45], &[45, 70]])
}

#[test]
fn running_sums_cross_warps_and_turns() -> Result<()> {
    for (shape, dim) in [([3, 5], 1), ([5, 100], 1), ([2, 3001], 1), ([700, 3], 0)] {
        like_cpu(|args| args[0].cumsum(dim), &[&shape])?;
    }
    Ok(())
}

#[test]
fn sorts_are_stable_and_put_nan_last() -> Result<()> {
    let argsort = jit(|x: &Tensor| x.argsort(-1, false));
    for shape in [[3, 1], [4, 7], [2, 1024], [2, 1025], [1, 5000]] {
        let ties = wave(&shape).mul(20)?.round()?;
        for x in [ties.masked_fill(&ties.eq(3)?, f64::NAN)?, ties.to(DType::I8)?, ties.gt(0)?] {
            assert_same(&argsort.call(&on(gpu(), &x))?, &argsort.call(&x)?, 0.0);
        }
    }
    Ok(())
}

#[test]
fn scatters_add_every_update_to_a_crowded_row() -> Result<()> {
    let index = vector(&(0..3000_i64).map(|n| n * n % 5).collect::<Vec<_>>());
    let add = jit(|(index, source): &(Tensor, Tensor)| {
        source.narrow(0, 0, 5)?.index_add(0, index, source)
    });
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::I64, DType::I8] {
        let args = (index.clone(), wave(&[3000, 12]).mul(4)?.round()?.to(dtype)?);
        assert_same(&add.call(&on(gpu(), &args))?, &add.call(&args)?, 0.0);
    }
    Ok(())
}

#[test]
fn a_kernel_may_have_more_inputs_than_a_launch_has_parameters() -> Result<()> {
    fn sum(terms: &[Tensor]) -> Result<Tensor> {
        match terms.split_at(terms.len() / 2) {
            ([], [only]) => Ok(only.clone()),
            (left, right) => sum(left)?.add(sum(right)?),
        }
    }
    let terms: Vec<_> = (0..600).map(|n| vector(&[n, 1_i32])).collect();
    assert_eq!(values(&jit(sum).call(&on(gpu(), &terms)[..])?), [179_700.0, 600.0]);
    Ok(())
}

#[test]
fn layers_agree_in_every_way_to_run_them() -> Result<()> {
    let attend = |args: &[Tensor]| {
        args[0].scaled_dot_product_attention_with(
            &args[1],
            &args[2],
            AttentionOptions::default().is_causal(true),
        )
    };
    let convolve = |args: &[Tensor]| {
        args[0].conv2d_with(&args[1], None, ConvOptions::default().padding(&[1, 1]))?.silu()
    };
    let recur = |args: &[Tensor]| {
        let step =
            |h: &Tensor, x: &Tensor| h.matmul(&args[1])?.add(x)?.tanh().map(|h| (h.clone(), h));
        Ok(scan(&args[0].select(0, 0)?, &args[0], step)?.1)
    };
    let (features, labels) = Classifier::batch(10);
    let classify =
        |args: &[Tensor]| args[0].embedding(&args[1], None)?.add(&args[2])?.cross_entropy(&args[0]);
    for way in Way::ALL {
        assert_like_cpu(
            gpu(),
            way,
            &attend,
            &[wave(&[2, 20, 8]), wave(&[2, 20, 8]).cos()?, wave(&[2, 20, 6])],
            1e-5,
        )?;
        assert_like_cpu(gpu(), way, &convolve, &[wave(&[2, 3, 8, 8]), wave(&[4, 3, 3, 3])], 1e-5)?;
        assert_like_cpu(gpu(), way, &recur, &[wave(&[4, 3, 5]), wave(&[5, 5])], 1e-5)?;
        assert_like_cpu(
            gpu(),
            way,
            &classify,
            &[labels.frozen(true), wave(&[3, 5]), features.clone()],
            1e-5,
        )?;
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_cross_entropy_keeps_no_row_and_still_checks_its_targets() -> Result<()> {
    let loss =
        jit(|(x, targets): &(Tensor, Tensor)| value_and_grad(x, |x| x.cross_entropy(targets)));
    let args = (wave(&[9, 3000]), vector(&[0_i64, 2999, 5, 5, -100, 1, 2, 3, 4]));
    assert_same(&loss.call(&on(gpu(), &args))?, &loss.call(&args)?, 1e-5);
    let report = loss.inspect(&on(gpu(), &args))?;
    assert!(
        report.planned_bytes < 3000
            && report.kernels.iter().all(|own| !own.loops.contains("[3000]"))
    );

    let pick = jit(|(x, index): &(Tensor, Tensor)| grad(x, |x| x.gather(1, index)?.sum_all()));
    let args = (wave(&[2, 3]), vector(&[1_i64, 3]).unsqueeze(1)?);
    assert_fails(pick.call(&on(gpu(), &args)), ErrorKind::Index, "index 3 is out of range");
    Ok(())
}
