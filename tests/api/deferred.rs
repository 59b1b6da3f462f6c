//! Operations outside any trace, which wait until their data is read.

use std::thread;

use cranegrad::optim::{Sgd, SgdOptions};
use cranegrad::{ErrorKind, Result, Tensor, grad};

use crate::support::{Classifier, assert_close, assert_fails, values, vector, wave};

#[test]
fn shape_and_dtype_errors_come_at_the_call() -> Result<()> {
    let pending = wave(&[2, 3]).exp()?;
    assert_fails(pending.add(wave(&[2])), ErrorKind::Shape, "add(f32[2, 3], f32[2])");
    assert_fails(pending.gather(0, &pending), ErrorKind::DType, "gather(f32[2, 3], f32[2, 3])");
    assert_fails(pending.sum(&[2], false), ErrorKind::Index, "sum(f32[2, 3])");
    Ok(())
}

#[test]
fn an_error_of_data_comes_at_the_call_and_spares_the_operands() -> Result<()> {
    let (doubled, index) = (vector(&[1.0, 2.0]).mul(2)?, vector(&[1_i64]).add(1)?);
    assert_fails(doubled.index_select(0, &index), ErrorKind::Index, "index_select: index 2");
    let added = doubled.index_add(0, &index.neg()?, &vector(&[1.0]));
    assert_fails(added, ErrorKind::Index, "index_add: index -2");
    assert_fails(doubled.ensure(&doubled.lt(3)?, "too large"), ErrorKind::Argument, "too large");
    assert_eq!(values(&doubled), [2.0, 4.0]);
    Ok(())
}

#[test]
fn a_bad_label_fails_before_an_optimiser_can_step() -> Result<()> {
    let (model, labels) = (Classifier::new(), vector(&[0_i64, 3]));
    let grads = grad(&model, |model| model.loss(&wave(&[2, 5]), &labels));
    assert_fails(grads, ErrorKind::Index, "cross_entropy: index 3 is out of range for size 3");
    assert_eq!(values(&model), values(&Classifier::new()));
    Ok(())
}

#[test]
fn a_long_chain_runs_and_drops_on_a_small_stack() -> Result<()> {
    let chain = || (0..20_000).try_fold(vector(&[0.0, 0.5]), |x: Tensor, _| x.add(1));
    let run = move || {
        drop(chain()?);
        assert_eq!(values(&chain()?), [20_000.0, 20_000.5]);
        Ok(())
    };
    thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap()
}

#[test]
fn any_thread_can_read_pending_work() -> Result<()> {
    let pending = vector(&[1.0, 2.0]).square()?.add(1)?;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(values(&pending), [2.0, 5.0]));
        }
    });
    Ok(())
}

#[test]
fn an_eager_training_loop_converges() -> Result<()> {
    let x = wave(&[32, 2]);
    let y = x.matmul(&vector(&[2.0_f32, -3.0]))?.add(0.5)?;
    let mut model = (vector(&[0.0_f32; 2]), vector(&[0.0_f32]));
    let mut optimiser = Sgd::new(&model, SgdOptions::default().momentum(0.5))?;
    for _ in 0..60 {
        let grads = grad(&model, |(w, b)| x.matmul(w)?.add(b)?.mse_loss(&y))?;
        (model, optimiser) = optimiser.step(&model, &grads, 0.3)?;
    }
    assert_close(&model, &[2.0, -3.0, 0.5], 1e-4);
    Ok(())
}
