//! The host's choice of threads.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::{env, thread};

use cranegrad::custom::in_parallel;
use cranegrad::{AttentionOptions, ErrorKind, Result, Tensor, Threads, jit};

use crate::support::{assert_fails, process, wave, with_gradients};
use crate::{STACK, bits, on_a_thread};

/// A band, products of each kind, and sums across rows.
fn step() -> Result<Vec<u64>> {
    let model = |args: &[Tensor]| {
        let x = args[0].linear(&args[1], None)?;
        let mixed = x.scaled_dot_product_attention_with(
            &x,
            &x,
            AttentionOptions::default().is_causal(true),
        )?;
        mixed.sum(&[1], false)?.matmul(&args[1])?.tanh()?.sum_all()
    };
    let args = [wave(&[2, 2100, 90]), wave(&[17, 90])];
    jit(|args: &[Tensor]| with_gradients(&model, args))
        .call(&args[..])
        .map(|results| bits(&results))
}

#[test]
fn no_pool_changes_a_bit_even_one_that_runs_jobs_at_once_or_never_or_panics() -> Result<()> {
    on_a_thread(STACK, || {
        let (want, asked) = (Threads::new(1)?.install(step)?, Arc::new(AtomicUsize::new(0)));
        let counter = asked.clone();
        let spawning = Threads::lent(5, move |job| {
            counter.fetch_add(1, SeqCst);
            thread::spawn(job);
        })?;
        for threads in [
            Threads::new(3)?,
            spawning,
            Threads::lent(4, |job| job())?,
            Threads::lent(7, drop)?,
            Threads::lent(2, |_| resume_unwind(Box::new("shut down")))?,
        ] {
            assert!(threads.install(step)? == want, "{threads:?}");
        }
        assert!(asked.load(SeqCst) >= 4 && asked.load(SeqCst) % 4 == 0);
        Ok(())
    })
}

#[test]
fn so_many_threads_do_the_work() -> Result<()> {
    on_a_thread(STACK, || {
        for count in [1, 3] {
            let all_there = Barrier::new(count);
            let who = |_| (all_there.wait(), thread::current().id()).1;
            let (inside, workers) = Threads::new(count)?
                .install(|| (Threads::current().count(), in_parallel(0..count, who)));
            assert_eq!((inside, HashSet::<_>::from_iter(workers).len()), (count, count));
        }
        assert_eq!(crate::pool(6).install(|| Threads::current().count()), 6);
        assert_fails(Threads::new(0), ErrorKind::Argument, "number of threads");
        Ok(())
    })
}

/// The global pool starts once, so the test runs again in processes of its own.
#[test]
fn a_process_that_cannot_start_threads_computes_on_the_caller() -> Result<()> {
    const NAME: &str = "pools::a_process_that_cannot_start_threads_computes_on_the_caller";
    const FIRST_TO_TRY: &str = "CRANEGRAD_TEST_FIRST_TO_TRY";
    let Ok(first) = env::var(FIRST_TO_TRY) else {
        for first in ["cranegrad", "host"] {
            let mut child = process::command(env::current_exe().unwrap());
            child.args(["--exact", NAME, "--test-threads=1", "--nocapture"]);
            // No system grants such a stack.
            child.env(FIRST_TO_TRY, first).env("RUST_MIN_STACK", (1_u64 << 60).to_string());
            let output = child.output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(text.contains("1 passed"), "{text}");
            assert!(first == "host" || !text.contains("panicked"), "{text}");
        }
        return Ok(());
    };

    assert!(thread::Builder::new().spawn(|| ()).is_err());
    if first == "host" {
        assert!(rayon::ThreadPoolBuilder::new().build_global().is_err());
    }
    let rows = Tensor::arange(1 << 20)?.neg()?.reshape([1 << 10, -1])?;
    assert_eq!(rows.sort(1, false)?.0.sum_all()?.item::<i64>()?, (1 << 19) - (1 << 39));
    let ones = Tensor::build([600, 600], |elements| {
        elements.fill(1.0_f32);
        Ok(())
    })?;
    assert_eq!(jit(|x: &Tensor| x.matmul(x)).call(&ones)?.to_vec::<f32>()?, vec![600.0; 360_000]);
    assert_eq!((in_parallel(0..3, |n| n + 1), Threads::current().count()), (vec![1, 2, 3], 1));
    assert_fails(Threads::new(2), ErrorKind::OutOfMemory, "cannot start 2 threads");
    Ok(())
}
