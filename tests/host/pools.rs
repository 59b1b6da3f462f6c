//! The host's choice of threads.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use cranegrad::custom::in_parallel;
use cranegrad::{AttentionOptions, ErrorKind, Result, Tensor, Threads, jit};

use crate::support::{assert_fails, wave, with_gradients};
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
