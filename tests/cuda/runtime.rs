//! What a run asks of the driver, and how it fails.

use std::sync::atomic::{AtomicU64, Ordering};

use cranegrad::cuda::Architecture;
use cranegrad::{DType, ErrorKind, Result, Size, StepKind, Tensor, jit, profile, release_memory};
use cranegrad::{tree, value_and_grad};
use simulated_gpu::Log;

use crate::support::{Classifier, assert_fails, matrix, values, vector, wave};
use crate::{assert_same, gpu, on};

/// The loads, launches, waits and allocations that `work` takes.
fn cost<T>(log: &Log, work: impl FnOnce() -> Result<T>) -> Result<[u64; 4]> {
    let read = || {
        [&log.loads, &log.launches, &log.waits, &log.allocations]
            .map(|count: &AtomicU64| count.load(Ordering::Relaxed))
    };
    let before = read();
    work()?;
    Ok(std::array::from_fn(|at| read()[at] - before[at]))
}

#[test]
fn a_warm_call_only_launches_whatever_its_sizes_and_scalars() -> Result<()> {
    let (device, log) = simulated_gpu::with_log(Architecture::Sm80, 1 << 24);
    let step = |(x, w, scale): (&Tensor, &Tensor, &Tensor)| x.matmul(w)?.softmax(-1)?.mul(scale);
    let (function, w) = (jit(step), on(device, &wave(&[16, 16])));
    let [x, shorter] = [40, 39].map(|rows| on(device, &wave(&[rows, 16])).dynamic(0).unwrap());
    assert_eq!(cost(&log, || function.call((&x, &w, 2.0)))?[..3], [2, 2, 0]);
    assert_eq!(cost(&log, || function.call((&shorter, &w, 3.0)))?[..3], [0, 2, 0]);
    // Another function finds the modules loaded.
    assert_eq!(cost(&log, || jit(step).call((&x, &w, 2.0)))?[..3], [0, 2, 0]);
    assert_eq!(cost(&log, || function.call((&x, &w, 2.0)))?[..3], [0, 1, 0]);
    // Another test may release the pool once.
    let allocations = [(); 2].map(|()| cost(&log, || function.call((&x, &w, 4.0))).unwrap()[3]);
    assert!(allocations.contains(&0));
    Ok(())
}

#[test]
fn a_warm_training_step_is_one_launch_that_follows_its_scalars_and_addresses() -> Result<()> {
    let (device, log) = simulated_gpu::with_log(Architecture::Sm80, 1 << 24);
    let step =
        jit(|(model, (features, labels), rate): (&Classifier, &(Tensor, Tensor), &Tensor)| {
            let (loss, gradients) = value_and_grad(model, |model| model.loss(features, labels))?;
            for (weight, gradient) in tree::leaves(model).iter().zip(tree::leaves(&gradients)) {
                weight.sub_(gradient.mul(rate)?)?;
            }
            Ok(loss)
        });
    for device in [device, gpu()] {
        let (host, model) = (Classifier::new(), on(device, &Classifier::new()));
        // What is kept alive makes each step's addresses new.
        let mut kept = Vec::new();
        for number in 0..4 {
            let (features, labels) = Classifier::batch(10);
            let batch = (features.add(number)?, labels);
            let (moved, rate) = (on(device, &batch), 0.1 / f64::from(number + 1));
            cranegrad::eval(&moved)?;
            let [_, launches, ..] = cost(&log, || {
                step.call((&model, &moved, rate)).map(|loss| kept.push((loss, moved)))
            })?;
            assert!(
                device == gpu() || (launches == 1) == (number > 0),
                "{launches} at step {number}"
            );
            assert_same(&kept[number as usize].0, &step.call((&host, &batch, rate))?, 1e-5);
        }
        assert_same(&model, &host, 1e-5);
    }
    Ok(())
}

#[test]
fn a_constant_is_uploaded_once_and_again_when_it_changes() -> Result<()> {
    let (device, log) = simulated_gpu::with_log(Architecture::Sm80, 1 << 24);
    let (x, ramp) = (on(device, &vector(&[1.0_f32; 3])), Tensor::arange(3)?.to(DType::F32)?);
    cranegrad::eval(&ramp)?;
    let function =
        jit(|(x, ramp): (&Tensor, &Tensor)| x.mul(vector(&[2.0_f32, 3.0, 4.0]))?.add(ramp));
    let uploads = || cost(&log, || function.call((&x, &ramp))).map(|counts| counts[2]);
    assert_eq!(uploads()?, 2);
    // Another test may release the copies once.
    assert!([uploads()?, uploads()?].contains(&0));
    cranegrad::eval(&ramp.add_(10)?)?;
    assert_eq!(values(&function.call((&x, &ramp))?), [12.0, 14.0, 16.0]);
    Ok(())
}

#[test]
fn checked_indices_cost_one_wait() -> Result<()> {
    let (device, log) = simulated_gpu::with_log(Architecture::Sm80, 1 << 24);
    let twice = jit(|(x, index): &(Tensor, Tensor)| {
        x.index_select(0, index)?.cumsum(0)?.index_select(0, index)
    });
    let args = on(device, &(wave(&[3, 50]), vector(&[2_i64, 0, 1])));
    let [_, launches, waits, _] = cost(&log, || twice.call(&args))?;
    assert!(launches > 1 && waits == 1, "{launches} launches and {waits} waits");
    Ok(())
}

#[test]
fn a_bad_index_is_an_error_that_undoes_the_writes() -> Result<()> {
    let step = jit(|(cache, sums, index, at): (&Tensor, &Tensor, &Tensor, Size)| {
        cache.narrow(1, at, 1)?.fill_(-1)?;
        sums.add_(1)?.index_add_(0, index, &cache.index_select(1, index)?.sum(&[0], false)?)
    });
    let (cache, sums) = on(gpu(), &(matrix(), vector(&[0.0; 3])));
    for bad in [3_i64, -1, i64::MAX] {
        let index = on(gpu(), &vector(&[0, bad, 2]));
        assert_fails(
            step.call((&cache, &sums, &index, 1_usize)),
            ErrorKind::Index,
            &format!("index {bad} is out of range for size 3"),
        );
        assert_eq!(
            values(&(cache.clone(), sums.clone())),
            [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 0.0, 0.0, 0.0]
        );
    }
    step.call((&cache, &sums, &on(gpu(), &vector(&[1_i64, 1, 2])), 1_usize))?;
    assert_eq!(values(&(cache, sums)), [1.0, -1.0, 3.0, 4.0, -1.0, 6.0, 1.0, -3.0, 10.0]);
    Ok(())
}

#[test]
fn a_bad_index_into_nothing_and_a_failed_check_are_errors() -> Result<()> {
    let (empty, index) = on(gpu(), &(Tensor::zeros([0, 4], DType::F32)?, vector(&[0_i64])));
    let select = jit(|(x, index): (&Tensor, &Tensor)| x.index_select(0, index));
    assert_fails(select.call((&empty.dynamic(0)?, &index)), ErrorKind::Index, "for size 0");
    let x = on(gpu(), &matrix());
    assert_fails(x.ensure(&x.lt(6)?, "too large"), ErrorKind::Argument, "too large");
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_that_the_device_survives() -> Result<()> {
    let (device, _) = simulated_gpu::with_log(Architecture::Sm75, 1 << 20);
    assert_fails(
        wave(&[1 << 19]).to_device(device),
        ErrorKind::OutOfMemory,
        &format!("2097152 bytes on {device}"),
    );
    let x = on(device, &wave(&[1024]));
    let outer = jit(|x: &Tensor| x.add_(1)?.unsqueeze(1)?.mul(x));
    assert_fails(outer.call(&x), ErrorKind::OutOfMemory, "cannot allocate");
    assert_same(&x, &wave(&[1024]), 0.0);
    // What waits in the pool is given up before that.
    for len in [150_000, 200_000] {
        assert_eq!(wave(&[len]).to_device(device)?.shape(), [len]);
    }
    release_memory();
    Ok(())
}

#[test]
fn threads_share_a_gpu() -> Result<()> {
    let (softmax, x) =
        (jit(|(x, scale): (&Tensor, &Tensor)| x.mul(scale)?.softmax(-1)), wave(&[20, 33]));
    let moved = on(gpu(), &x);
    std::thread::scope(|scope| {
        for scale in 1..5 {
            let run = |x| softmax.call((x, f64::from(scale))).unwrap();
            let (softmax, moved, want) = (&softmax, &moved, run(&x));
            scope.spawn(move || {
                (0..5).for_each(|_| {
                    assert_same(&softmax.call((moved, f64::from(scale))).unwrap(), &want, 1e-6)
                })
            });
        }
    });
    Ok(())
}

#[test]
fn a_profile_lists_the_steps() -> Result<()> {
    let (layer, x) = (jit(|x: &Tensor| x.matmul(x)?.tanh()?.sum_all()), on(gpu(), &wave(&[8, 8])));
    let (result, profile) = profile(|| layer.call(&x));
    let steps: Vec<_> = profile.steps.iter().map(|step| (step.kind, step.flops)).collect();
    assert_eq!(steps, [(StepKind::Product, 2 * 8 * 8 * 8), (StepKind::Kernel, 0)]);
    result.map(drop)
}
