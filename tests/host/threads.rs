//! Threads that share functions, caches and weights.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use cranegrad::custom::in_parallel;
use cranegrad::{DType, ErrorKind, Result, Tensor, Tree, eval, jit, no_grad, value_and_grad};

use crate::support::{assert_fails, values, vector, wave};
use crate::{Kernel, STACK, bits, on_a_thread, pool};

type Job<'a> = &'a (dyn Fn() + Sync);

/// What the shared function is to do, beside its usual work. Each is a program of its own.
#[derive(Tree)]
enum Twist {
    None,
    Scale(#[tree(static)] i64),
    PanicInTrace,
    PanicInKernel,
}

/// Unwinds without the panic hook, which would print from threads that the harness does not capture.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("on purpose"))
}

fn step((twist, table, index): (&Twist, &Tensor, &Tensor)) -> Result<(Tensor, Tensor)> {
    value_and_grad(table, |table| {
        let rows = table.index_select(0, index)?;
        match twist {
            // Large enough to be shared among threads.
            Twist::None => rows.matmul(table)?.tanh()?.sum_all(),
            Twist::Scale(factor) => rows.mul(*factor)?.sum_all(),
            Twist::PanicInTrace => panic_quietly(),
            Twist::PanicInKernel => {
                let fragile = |x: &Tensor| {
                    in_parallel(0..4, |part| {
                        if part == 2 {
                            panic_quietly()
                        }
                    });
                    Ok(x.clone())
                };
                Kernel(fragile).apply(&rows)?.sum_all()
            }
        }
    })
}

/// Has `run_all` run eight jobs that call one function, and five that do their worst meanwhile.
fn share_one_function(run_all: impl Fn(&[Job])) {
    let (table, index) = (wave(&[160, 160]), Tensor::arange(160).unwrap());
    let want = bits(&jit(step).call((&Twist::None, &table, &index)).unwrap());
    let (shared, disturbers) = (jit(step), AtomicUsize::new(0));

    let serve = || {
        // A pool may have put off a disturber until this job ends, so only those that run count.
        for _ in (0..).take_while(|&calls| calls < 4 || disturbers.load(SeqCst) > 0) {
            assert!(bits(&shared.call((&Twist::None, &table, &index)).unwrap()) == want);
            thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    // More programs than a function keeps.
    let evict = || {
        for factor in 0..80 {
            let args = (&Twist::Scale(factor), &vector(&[2.0, 3.0]), &vector(&[1_i64]));
            let factor = factor as f64;
            assert_eq!(values(&shared.call(args).unwrap()), [3.0 * factor, 0.0, factor]);
        }
    };
    let compile_by_tape = || {
        for length in 1..=24 {
            let x = vector(&[2.0]).with_grad().unwrap();
            (0..length).try_fold(x.clone(), |y, _| y.mul(&x)).unwrap().backward().unwrap();
            assert_eq!(values(&x.grad()), [f64::from(length + 1) * 2_f64.powi(length)]);
        }
    };
    let fail = || {
        for shift in 1..20 {
            let outcome = shared.call((&Twist::None, &table, &index.add(shift).unwrap()));
            assert_fails(outcome, ErrorKind::Index, "index_select: index 160");
        }
    };
    let panic_in_traces = || {
        for _ in 0..20 {
            let call = || shared.call((&Twist::PanicInTrace, &table, &index));
            assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
        }
    };
    let panic_in_kernels = || {
        for _ in 0..20 {
            let outcome = shared.call((&Twist::PanicInKernel, &table, &index));
            assert_fails(outcome, ErrorKind::Panic, "on purpose");
        }
    };

    let troubles: [Job; 5] = [&evict, &compile_by_tape, &fail, &panic_in_traces, &panic_in_kernels];
    let counted = troubles.map(|trouble| {
        let disturbers = &disturbers;
        move || {
            disturbers.fetch_add(1, SeqCst);
            let outcome = catch_unwind(AssertUnwindSafe(trouble));
            disturbers.fetch_sub(1, SeqCst);
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
    });
    run_all(&counted.iter().map(|job| job as Job).chain([&serve as Job; 8]).collect::<Vec<_>>());
    assert!(shared.compiles() > 80);
}

fn on_threads_of_their_own(jobs: &[Job]) {
    let start = &Barrier::new(jobs.len());
    thread::scope(|scope| {
        for job in jobs {
            scope.spawn(move || (start.wait(), job()));
        }
    });
}

#[test]
fn eight_threads_share_a_function_while_others_compile_evict_fail_and_panic() {
    on_a_thread(STACK, || share_one_function(on_threads_of_their_own));
}

#[test]
fn so_do_the_threads_of_a_rayon_pool_whether_or_not_any_is_idle() {
    for threads in [3, 16] {
        let in_pool = move |jobs: &[Job]| {
            pool(threads).scope(|scope| jobs.iter().for_each(|job| scope.spawn(move |_| job())));
        };
        on_a_thread(STACK, move || share_one_function(in_pool));
    }
}

#[test]
fn a_thread_that_serves_never_sees_half_a_step() {
    on_a_thread(STACK, || {
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32).unwrap();
        let weights = [zeros(&[64, 64]), zeros(&[3]).with_grad().unwrap(), zeros(&[2, 500])];
        // Each element counts the steps. The last weight is written in place, in two parts, and a bad
        // index is found between them.
        let train = jit(|([whole, leaf, parts], index): (&[Tensor; 3], &Tensor)| {
            let first = parts.select(0, 0)?.add_(1)?;
            parts.select(0, 1)?.copy_(first.index_select(0, index)?)?;
            whole.add_(1).and(leaf.add_(1)).map(drop)
        });
        let serve = jit(|weights: &[Tensor; 3]| {
            let all = Tensor::cat_flat(weights)?;
            Ok((all.amin(&[0], false)?, all.amax(&[0], false)?))
        });
        let (steps, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let trainer = || {
            for index in [0_i64, 500].into_iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
                let outcome = no_grad(|| train.call((&weights, &vector(&[index]))));
                assert_eq!(outcome.is_ok(), index == 0);
                steps.fetch_add(outcome.is_ok().into(), SeqCst);
            }
        };
        let server = || {
            let (mut latest, mut changes) = (0.0, 0);
            while changes < 100 && !is_over.load(SeqCst) {
                let seen = values(&no_grad(|| serve.call(&weights)).unwrap());
                is_over.fetch_or(seen[0] != seen[1] || seen[0] < latest, SeqCst);
                assert!(seen[0] == seen[1] && seen[0] >= latest, "{seen:?} after {latest}");
                changes += usize::from(std::mem::replace(&mut latest, seen[0]) != seen[0]);
            }
            is_over.store(true, SeqCst);
        };
        on_threads_of_their_own(&[&trainer, &trainer, &server, &server]);
        assert!(values(&weights).iter().all(|&count| count == steps.load(SeqCst) as f64));
    });
}

#[test]
fn calls_that_write_the_same_tensors_in_opposite_orders_lose_no_write() {
    on_a_thread(STACK, || {
        let transfer = jit(|(from, to): (&Tensor, &Tensor)| from.sub_(1).and(to.add_(2)).map(drop));
        let (a, b) = (vector(&[0_i64]), vector(&[0_i64]));
        let repeat = |args| (0..500).for_each(|_| transfer.call(args).unwrap());
        on_threads_of_their_own(&[&|| repeat((&a, &b)), &|| repeat((&b, &a)), &|| {
            repeat((&a, &b))
        }]);
        assert_eq!(values(&(a, b)), [0.0, 1500.0]);
    });
}

#[test]
fn threads_that_race_to_compute_a_pending_write_agree() {
    on_a_thread(STACK, || {
        for round in 0..100 {
            let x = vector(&[0.0; 4]);
            x.select(0, 1).unwrap().fill_(round).unwrap();
            let results = [x.add(1).unwrap(), x.mul(2).unwrap()];
            let read = |result: usize| eval(&results[result]).unwrap();
            on_threads_of_their_own(&[&|| read(0), &|| read(1), &|| read(0)]);
            let n = f64::from(round);
            assert_eq!(values(&results), [1.0, n + 1.0, 1.0, 1.0, 0.0, 2.0 * n, 0.0, 0.0]);
        }
    });
}
