//! Results have the same bits on any number of threads. Each case is large enough for many tasks.

use cranegrad::nested::Nested;
use cranegrad::quantized::{self, Requantization};
use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
use cranegrad::{DType, Generator, Result, Tensor, aqlm, float8, jit, tree, vjp};

use crate::support::wave;
use crate::{bits, pool};

/// Compares the output of `function`, its gradients and what it writes to `args`.
#[track_caller]
fn assert_same_bits(args: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor> + Sync) {
    let run = || {
        // Compiled anew, in case the compiler should ask how many threads there are.
        let step = jit(|args: &Vec<Tensor>| {
            let (output, pullback) = vjp(args, |args| function(args)?.to(DType::F32))?;
            Ok((pullback.call(&output.sin()?)?, output))
        });
        let args = tree::map(&args.to_vec(), Tensor::copied).unwrap();
        [bits(&step.call(&args).unwrap()), bits(&args)]
    };
    let alone = pool(1).install(run);
    for threads in [2, 7] {
        assert!(pool(threads).install(run) == alone, "the bits differ on {threads} threads");
    }
}

/// Integers from 0 up to `end`.
fn integers(shape: &[usize], end: i64, dtype: DType) -> Result<Tensor> {
    Generator::new(1)?.uniform(shape, DType::F32)?.mul(end)?.to(DType::I64)?.to(dtype)
}

#[test]
fn products() {
    assert_same_bits(&[wave(&[520, 70]), wave(&[70, 530])], |x| x[0].matmul(&x[1]));
    assert_same_bits(&[wave(&[9, 70, 300]), wave(&[9, 300, 50])], |x| x[0].matmul(&x[1]));
}

#[test]
fn long_reductions() -> Result<()> {
    let x = wave(&[1000, 701]);
    for x in [x.clone(), x.dynamic(0)?] {
        assert_same_bits(&[x], |x| {
            let y = x[0].exp()?;
            let sums = [y.sum_all()?, y.sum(&[0], false)?, y.var(&[1], 1.0, false)?];
            Tensor::cat_flat(sums)
        });
    }
    Ok(())
}

#[test]
fn norms_running_sums_sorts_and_draws() {
    assert_same_bits(&[wave(&[600, 256]), wave(&[256])], |x| {
        let normal = x[0].layer_norm([256], Some(&x[1]), Some(&x[1]), 1e-5)?;
        normal.dropout(0.1, &Generator::new(3)?)?.softmax(-1)?.sort(1, false)?.0.cumsum(1)
    });
}

#[test]
fn scatters_with_many_collisions() -> Result<()> {
    let args = [wave(&[40, 64]), integers(&[6000], 40, DType::I64)?];
    assert_same_bits(&args, |x| x[0].index_add(0, &x[1], &x[1].embedding(&x[0], None)?.tanh()?));
    let args = [wave(&[3000, 9]), integers(&[3000, 150], 9, DType::I64)?];
    assert_same_bits(&args, |x| x[0].scatter_add(1, &x[1], &x[0].gather(1, &x[1])?.tanh()?));
    Ok(())
}

#[test]
fn aqlm_tables() -> Result<()> {
    let codes = integers(&[1024, 256, 2], 256, DType::I8)?;
    let args = [wave(&[1, 1024]), codes, wave(&[2, 256, 1, 4]), wave(&[1024, 1, 1, 1])];
    assert_same_bits(&args, |x| aqlm::linear(&x[0], &x[1], &x[2], &x[3], None, aqlm::Route::Auto));
    Ok(())
}

#[test]
fn embedding_bags_and_their_optimiser() -> Result<()> {
    let (indices, offsets) = (integers(&[8000], 3000, DType::I64)?, Tensor::arange(1001)?.mul(8)?);
    let args = [wave(&[3000, 64]), wave(&[8000]), wave(&[3000]).abs()?.frozen(true)];
    for optimizer in [None, Some(Optimizer::RowwiseAdagrad)] {
        assert_same_bits(&args, |x| {
            let options = BagOptions::default().per_sample_weights(&x[1]);
            let fused = |it| options.clone().optimizer(it).learning_rate(0.1).state([&x[2]]);
            let options = optimizer.map_or(options.clone(), fused);
            table_batched_embedding_bag(&x[..1], &indices, &offsets, options)
        });
    }
    Ok(())
}

#[test]
fn products_of_bytes() -> Result<()> {
    let (a, b) = (integers(&[300, 260], 256, DType::I8)?, integers(&[260, 270], 256, DType::I8)?);
    let requantization = Requantization::new(1 << 30, -10, 1);
    assert_same_bits(&[], |_| quantized::matmul(&a, 3, &b, -5, None, &requantization, false));
    assert_same_bits(&[wave(&[400, 256]), wave(&[64, 256])], |x| {
        float8::linear(&x[0], &x[1], None)
    });
    Ok(())
}

#[test]
fn nested_tensors() {
    assert_same_bits(&[wave(&[300, 64]), wave(&[170, 64]), wave(&[64, 64])], |x| {
        let rows = Nested::new(&x[..2])?.linear(&x[2], None)?;
        rows.matmul(&rows.transpose(1, 2)?)?.softmax(-1)?.values()
    });
}
