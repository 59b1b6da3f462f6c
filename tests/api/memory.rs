//! What a step allocates, and that writing over dead buffers harms no live one.

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{DType, ErrorKind, Result, Tensor, counters, eval, grad, jit, no_grad, tree};

use crate::support::{
    assert_close, assert_fails, assert_like_interpreter, values, vector, wave, with_gradients,
};

const BYTES: u64 = 300 * 200 * 4;

fn allocated(work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = counters();
    work().map(|()| (counters() - before).allocated_bytes)
}

fn write(old: &impl tree::Tree, new: &impl tree::Tree) -> Result<()> {
    tree::leaves(old)
        .iter()
        .zip(tree::leaves(new))
        .try_for_each(|(old, new)| old.copy_(new).map(drop))
}

#[test]
fn an_optimiser_that_writes_its_state_keeps_no_second_copy() -> Result<()> {
    let update = |(params, optimiser, grads): (&Vec<Tensor>, &AdamW, &Vec<Tensor>)| {
        write(&(params.clone(), optimiser.clone()), &optimiser.step(params, grads, 0.1)?)
    };
    let (step, fresh) = (jit(update), || vec![wave(&[300, 200]), wave(&[200, 300])]);
    let (params, mut expected, grads) = (fresh(), fresh(), fresh());
    let (optimiser, mut other) = (
        AdamW::new(&params, AdamWOptions::default())?,
        AdamW::new(&expected, AdamWOptions::default())?,
    );
    let functional =
        jit(|(params, optimiser): (&Vec<Tensor>, &AdamW)| optimiser.step(params, &grads, 0.1));
    for number in 0..4 {
        let bytes = allocated(|| step.call((&params, &optimiser, &grads)))?;
        assert!(number == 0 || bytes < BYTES / 10, "{bytes}");
        (expected, other) = functional.call((&expected, &other))?;
        assert_eq!(values(&params), values(&expected));
    }
    Ok(())
}

#[test]
fn a_whole_step_needs_the_gradient_and_no_more_even_if_it_can_fail() -> Result<()> {
    let step = jit(|(table, index): (&Tensor, &Tensor)| {
        let gradient = grad(table, |table| index.embedding(table, None)?.square()?.sum_all())?;
        table.sub_(gradient.mul(0.25)?).map(drop)
    });
    let (table, before) = (wave(&[300, 200]), values(&wave(&[300, 200])));
    let bytes = allocated(|| step.call((&table, &vector(&[1_i64, 7]))))?;
    assert!(bytes < BYTES * 11 / 10, "{bytes}");
    let halved = |(at, x): (usize, &f64)| if [1, 7].contains(&(at / 200)) { x / 2.0 } else { *x };
    let after: Vec<_> = before.iter().enumerate().map(halved).collect();
    assert_eq!(values(&table), after);
    assert_fails(step.call((&table, &vector(&[1_i64, 300]))), ErrorKind::Index, "300");
    assert_eq!(values(&table), after);
    Ok(())
}

#[test]
fn a_write_before_a_failure_is_not_done_in_place() {
    let step = jit(|(x, index): (&Tensor, &Tensor)| x.mul_(2)?.flip(&[0])?.index_select(0, index));
    let x = wave(&[300, 200]);
    assert_fails(step.call((&x, &vector(&[300_i64]))), ErrorKind::Index, "300");
    assert_eq!(values(&x), values(&wave(&[300, 200])));
}

#[test]
fn a_copy_of_what_is_written_keeps_its_values() -> Result<()> {
    let (step, x) = (jit(|x: &Tensor| x.copy_(x.softmax(1)?).map(drop)), wave(&[300, 200]));
    let (kept, want) = (x.copied()?, values(&x.softmax(1)?));
    step.call(&x)?;
    assert_eq!(values(&kept), values(&wave(&[300, 200])));
    assert_close(&x, &want, 1e-6);
    assert!(allocated(|| step.call(&x))? < BYTES / 10);
    Ok(())
}

#[test]
fn what_is_read_elsewhere_is_not_written_over() {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let functions: [Function; 4] = [
        |x| x.add(x.transpose(0, 1)?),
        |x| x.sin()?.add(x.flip(&[1])?),
        |x| x.softmax(1)?.add(x.sum(&[0], true)?),
        |x| x.sin()?.cos()?.sin()?.mul(x),
    ];
    for function in functions {
        let between_products =
            |args: &[Tensor]| function(&args[0].matmul(&args[1])?)?.matmul(&args[0]);
        assert_like_interpreter(&between_products, &[wave(&[70, 3]), wave(&[3, 70])], 1e-5);
    }
}

#[test]
fn deferred_writes_reuse_their_memory() -> Result<()> {
    let (w, gradient) = (wave(&[300, 200]).with_grad()?, wave(&[300, 200]));
    let descend = || no_grad(|| w.sub_(gradient.mul(0.5)?)).and_then(|w| eval(&w));
    descend()?;
    assert!(allocated(descend)? < BYTES / 10);
    assert!(values(&w).iter().all(|&x| x == 0.0));
    Ok(())
}

#[test]
fn a_deep_network_holds_one_activation_for_each_layer() -> Result<()> {
    let network = |args: &[Tensor]| {
        let layer = |x: Tensor, w| x.layer_norm([256], None, None, 1e-5)?.gelu()?.linear(w, None);
        args[1..].iter().try_fold(args[0].clone(), layer)?.square()?.mean_all()
    };
    let planned = |layers: usize| {
        let args = [vec![wave(&[512, 256])], vec![wave(&[256, 256]); layers]].concat();
        Ok::<_, cranegrad::Error>(
            jit(|args: &[Tensor]| with_gradients(&network, args)).inspect(&args[..])?.planned_bytes,
        )
    };
    let each = (planned(12)? - planned(4)?) / 8;
    assert!(each < 512 * 256 * 4 * 11 / 10, "{each}");
    Ok(())
}

#[test]
fn what_is_computed_again_has_the_bits_that_it_had() -> Result<()> {
    // Were the product fused into only one of the two subtractions, the largest would not give 0.
    let loss = |args: &[Tensor]| {
        let scaled = args[0].matmul(&args[1])?.mul(1e20)?;
        scaled.softmax(1)?.matmul(&args[2])?.tanh()?.matmul(&args[2])?.sum_all()
    };
    let args = [wave(&[300, 300]), wave(&[300, 300]).cos()?, wave(&[300, 300]).mul(0.01)?];
    let step = jit(|args: &[Tensor]| with_gradients(&loss, args));
    assert!(step.inspect(&args[..])?.passes.iter().any(|pass| pass.name == "release-early"));
    assert!(values(&step.call(&args[..])?).iter().all(|x| x.is_finite()));
    Ok(())
}

#[test]
fn results_too_large_for_the_cache_are_right_at_every_alignment() -> Result<()> {
    let (rows, columns) = (799, 4113);
    let x =
        Tensor::arange(rows * columns)?.remainder(251)?.to(DType::F32)?.reshape([rows, columns])?;
    let step = jit(|x: &Tensor| {
        let shifted = x.sub(x.amin(&[1], true)?)?;
        Ok((shifted.add(1)?, shifted.to(DType::BF16)?, shifted.to(DType::F64)?, shifted.gt(99)?))
    });
    let (single, narrow, double, flags) = step.call(&x)?;
    let want = || (0..rows * columns).map(|n| (n % 251) as f32);
    assert!(single.to_vec::<f32>()?.into_iter().eq(want().map(|x| x + 1.0)));
    assert!(narrow.to_vec::<cranegrad::bf16>()?.into_iter().map(f32::from).eq(want()));
    assert!(double.to_vec::<f64>()?.into_iter().eq(want().map(f64::from)));
    assert!(flags.to_vec::<bool>()?.into_iter().eq(want().map(|x| x > 99.0)));
    Ok(())
}
