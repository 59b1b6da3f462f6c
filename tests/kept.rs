//! What kept results cost. It is a program of its own, with one test, since it counts the whole heap.

#[path = "support/counting.rs"]
mod counting;
#[path = "support/kept.rs"]
mod kept;

use std::sync::Mutex;
use std::thread;

use counting::live_bytes;
use cranegrad::{Result, Tensor, no_grad};

/// Together, their batches are over twice as much as may wait.
const STEPS: usize = 600;
const WAITING_BYTES: usize = 17 << 20;

/// The live bytes, once the thread has taken so much memory that all its results have waited too long.
fn settled_bytes() -> Result<usize> {
    Tensor::build::<u8>([WAITING_BYTES], |_| Ok(()))?.neg()?;
    Ok(live_bytes())
}

/// The bytes that each step adds for good, once its programs are compiled.
fn growth<T>(mut step: impl FnMut() -> Result<T>) -> Result<usize> {
    let mut history = Vec::with_capacity(STEPS + 5);
    let mut take = |count| (0..count).try_for_each(|_| step().map(|result| history.push(result)));
    take(5)?;
    let before = settled_bytes()?;
    take(STEPS)?;
    let (unsettled, after) = (live_bytes(), settled_bytes()?);
    assert!(unsettled < after + WAITING_BYTES, "{unsettled} bytes, of which {after} stay");
    Ok(after.saturating_sub(before) / STEPS)
}

#[test]
fn a_kept_result_costs_about_its_own_size() -> Result<()> {
    for (name, step) in kept::STEPS {
        let bytes = growth(kept::looping(step)?)?;
        assert!(bytes < 3000, "{name} costs {bytes} bytes");
    }

    let step = kept::looping(|_, x| x.sum_all())?;
    let (step, before) = (Mutex::new(step), live_bytes());
    let on_a_thread = |_| thread::scope(|s| s.spawn(|| step.lock().unwrap()()).join().unwrap());
    let history = (0..STEPS).map(on_a_thread).collect::<Result<Vec<_>>>()?;
    assert!(
        live_bytes() < before + WAITING_BYTES,
        "results of threads that have ended are pending"
    );
    drop(history);

    let on_tape = Tensor::from_slice(&[1.0_f32], [1])?.with_grad()?.exp()?;
    let mut validate = kept::looping(|_, x| x.sum_all())?;
    let bytes = growth(|| no_grad(|| on_tape.add_(validate()?)?.item::<f32>()))?;
    assert!(bytes < 500, "a write under `no_grad` costs {bytes} bytes");
    Ok(())
}
