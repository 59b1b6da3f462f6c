//! Attention and its like, whose scores exist only a block of rows at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cranegrad::{AttentionOptions, DType, ErrorKind, Result, Tensor, Threads, counters, jit};

use crate::support::{
    Function, Way, assert_close, assert_fails, assert_like_interpreter, values, vector, wave,
    with_gradients,
};

fn causal(args: &[Tensor]) -> Result<Tensor> {
    let options = AttentionOptions::default().is_causal(true);
    args[0].scaled_dot_product_attention_with(&args[1], &args[2], options)
}

fn plain(args: &[Tensor]) -> Result<Tensor> {
    args[0].scaled_dot_product_attention(&args[1], &args[2])
}

/// Three layers, each with its projection, a mask of keys and one tensor as queries, keys and values.
fn layers(args: &[Tensor], key_scores: Tensor) -> Result<Tensor> {
    let (weight, kept) = (args[1].flatten(0, -2)?.narrow(0, 0, 4)?, key_scores.gt(-0.5)?);
    (0..3).try_fold(args[0].clone(), |x, _| {
        let y = x.layer_norm([4], None, None, 1e-5)?.linear(&weight, None)?;
        let options = AttentionOptions::default().attn_mask(&kept.unsqueeze(-2)?);
        x.add(y.scaled_dot_product_attention_with(&y, &y, options)?)
    })
}

/// Not the library's: it has no softmax, and says itself that it is to be computed again.
fn own_kind(args: &[Tensor]) -> Result<Tensor> {
    cranegrad::checkpoint(|| {
        args[0].matmul(&args[1].transpose(-2, -1)?)?.relu()?.square()?.matmul(&args[2])
    })
}

/// Channels first, as an image model has them, and with a sliding window that is built on the spot.
fn windowed(args: &[Tensor]) -> Result<Tensor> {
    let turned = |x: &Tensor| x.transpose(-2, -1)?.contiguous()?.transpose(-2, -1);
    let positions = Tensor::arange(args[0].size(-2)?)?;
    let distances = positions.unsqueeze(1)?.sub(&positions)?;
    let near = distances.ge(0)?.bitwise_and(distances.lt(9)?)?;
    let options = AttentionOptions::default().attn_mask(&near);
    let mixed = turned(&args[0])?.scaled_dot_product_attention_with(&args[1], &args[2], options)?;
    mixed.transpose(-2, -1)?.tanh()
}

/// Queries, keys and values.
fn operands(batch: &[usize], queries: usize, keys: usize) -> [Tensor; 3] {
    let of = |len: usize| wave(&[batch, &[len, 4]].concat());
    [of(queries), of(keys).cos().unwrap(), of(keys).tanh().unwrap()]
}

#[test]
fn several_blocks_give_the_results_of_the_whole() {
    assert_like_interpreter(&causal, &operands(&[], 790, 90), 1e-5);
    assert_like_interpreter(&plain, &operands(&[2, 2], 301, 59), 1e-5);
    assert_like_interpreter(&own_kind, &operands(&[3], 530, 43), 1e-5);
    let strided_mask = |args: &[Tensor]| layers(args, args[2].select(-1, 0)?);
    assert_like_interpreter(&strided_mask, &operands(&[1], 259, 259), 1e-5);
    assert_like_interpreter(&windowed, &operands(&[4], 257, 257), 1e-5);
}

#[test]
fn memory_grows_linearly_with_the_length() -> Result<()> {
    let dense_mask = |args: &[Tensor]| layers(args, args[2].amax(&[-1], false)?);
    let functions: [Function; 5] = [&windowed, &causal, &plain, &dense_mask, &own_kind];
    // Each thread has a block of its own.
    let threads = Threads::new(2)?;
    for (number, function) in functions.into_iter().enumerate() {
        // Without wide vectors each takes seconds, so the usual run has one way for each function.
        let ways =
            [(Way::Jit, &[][..]), (Way::Split, &[2]), (Way::Tape, &[1]), (Way::Jit, &[2, 2])];
        let count = if std::env::var_os("CRANEGRAD_SEEDS").is_some() { ways.len() } else { 1 };
        for (way, batch) in ways.into_iter().cycle().skip(number).take(count) {
            // By tape, a mask that the user builds is a tensor like any other.
            let function = if (number, way) == (0, Way::Tape) { &causal } else { function };
            let allocated = |len: usize| {
                let (args, before) = (operands(batch, len, len), counters());
                let results = way.run(function, &args)?;
                cranegrad::eval(&results).map(|()| (counters() - before).allocated_bytes)
            };
            // Up to 512, a mask of positions is stored for attention's kernel, which takes less.
            let short = threads.install(|| allocated(513))?;
            let long = threads.install(|| allocated(5130))?;
            assert!(
                long < 11 * short && long < 5120 * 5120 * 4 / 2,
                "{number} {way:?} {batch:?}: {short} {long}"
            );
        }
    }
    Ok(())
}

#[test]
fn one_program_serves_any_length_and_none() -> Result<()> {
    let step = jit(|args: &[Tensor]| with_gradients(&causal, args));
    for len in [300, 7, 1, 0, 700] {
        let args = operands(&[2], len, len);
        let dynamic = args.iter().map(|x| x.dynamic(1)).collect::<Result<Vec<_>>>()?;
        let (got, want) = (step.call(&dynamic[..])?, Way::Jit.run(&causal, &args)?);
        assert_close(&got, &values(&want), 1e-5);
        assert!(step.inspect(&dynamic[..])?.planned_bytes <= 64 * len.max(64));
    }
    assert_eq!(step.compiles(), 1);
    Ok(())
}

#[test]
fn a_bad_index_within_a_tiled_group_is_reported() -> Result<()> {
    let picked = jit(|(x, w, index): (&Tensor, &Tensor, &Tensor)| {
        x.matmul(w)?.log_softmax(1)?.gather(1, &index.unsqueeze(1)?)
    });
    let (x, w) = (wave(&[1200, 4]), wave(&[4, 200]));
    let index =
        |bad: [i64; 2]| vector(&[vec![3; 300], vec![bad[0]], vec![5; 898], vec![bad[1]]].concat());
    assert_eq!(picked.inspect((&x, &w, &index([0, 0])))?.planned_bytes, 0);
    assert_eq!(picked.call((&x, &w, &index([199, 0])))?.dtype(), DType::F32);
    assert_fails(picked.call((&x, &w, &index([200, 201]))), ErrorKind::Index, "index 200");
    Ok(())
}

#[test]
fn few_rows_are_still_shared_and_many_threads_cost_little() -> Result<()> {
    let peaks = jit(|(x, w): (&Tensor, &Tensor)| x.matmul(w)?.amax(&[1], false));
    let (w, asked) = (wave(&[8, 20_000]), Arc::new(AtomicUsize::new(0)));
    let counter = asked.clone();
    let threads = Threads::lent(64, move |_| _ = counter.fetch_add(1, Relaxed))?;
    for rows in [64, 400] {
        let (x, before) = (wave(&[rows, 8]), counters());
        threads.install(|| peaks.call((&x, &w)))?;
        assert_eq!(asked.swap(0, Relaxed), 63);
        let whole = (rows * 20_000 * 4) as u64;
        assert!((counters() - before).allocated_bytes < whole + (4 << 20));
    }
    Ok(())
}
