//! Threads that update the same tensors outside `jit`, or read them from opaque ops.

use std::sync::{Arc, Barrier};
use std::thread;

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
use cranegrad::{BatchNormOptions, DType, ErrorKind, Generator, Result, Tensor};
use cranegrad::{checkpoint, grad, jit, scan, vmap};

use crate::support::{assert_close, assert_fails, values, vector};
use crate::{STACK, on_a_thread};

/// What `work` gives on each of two threads, which it gets the number of.
fn on_two_threads<R: Send>(work: impl Fn(usize) -> Result<R> + Sync) -> [Result<R>; 2] {
    let (start, work) = (&Barrier::new(2), &work);
    let run = move |number| {
        start.wait();
        work(number)
    };
    thread::scope(|scope| {
        [0, 1].map(|number| scope.spawn(move || run(number))).map(|own| own.join().unwrap())
    })
}

fn repeat_on_two_threads(count: usize, step: impl Fn(usize) -> Result<()> + Sync) {
    for outcome in on_two_threads(|number| (0..count).try_for_each(|_| step(number))) {
        outcome.unwrap();
    }
}

#[test]
fn no_write_in_place_is_lost() {
    on_a_thread(STACK, || {
        let compiled = jit(|x: &Tensor| x.add_(1));
        type Increment<'a> = &'a (dyn Fn(&Tensor, usize) -> Result<Tensor> + Sync);
        let ways: [Increment; 5] = [
            &|x, _| x.add_(1),
            &|x, _| x.select(0, 0)?.sub_(-1),
            &|x, number| if number == 0 { x.add_(1) } else { compiled.call(x) },
            &|x, _| checkpoint(|| x.add_(1)),
            &|x, _| grad(&vector(&[1.0]), |y| x.add_(1).and(y.neg())),
        ];
        for (number, way) in ways.iter().enumerate() {
            let x = vector(&[0_i64]);
            // Reading keeps the pending work short, and so the programs few.
            repeat_on_two_threads(400, |thread| way(&x, thread).and(x.item::<i64>()).map(drop));
            assert_eq!(values(&x), [800.0], "way {number}");
        }
    });
}

#[test]
fn a_shared_generator_repeats_no_draw() {
    on_a_thread(STACK, || {
        let (random, one) = (Generator::new(1).unwrap(), vector(&[1.0]));
        let draw = || random.uniform([1], DType::F64);
        let ways: [&(dyn Fn() -> Result<Tensor> + Sync); 4] =
            [&draw, &|| grad(&one, |x| x.mul(draw()?)), &|| vmap(&one, |_| draw()), &|| {
                Ok(scan(&(), &one, |(), _| Ok(((), draw()?)))?.1)
            }];
        for (number, way) in ways.iter().enumerate() {
            let draws = |_| (0..150).map(|_| way()?.item::<f64>()).collect::<Result<Vec<_>>>();
            let mut all = on_two_threads(draws).map(Result::unwrap).concat();
            all.sort_by(f64::total_cmp);
            all.dedup();
            assert_eq!(all.len(), 300, "way {number}");
        }
    });
}

#[test]
fn fused_embedding_steps_by_tape_all_count() {
    on_a_thread(STACK, || {
        let table = [Tensor::zeros([2, 1], DType::F32).unwrap().with_grad().unwrap()];
        repeat_on_two_threads(200, |row| {
            let options = BagOptions::default().optimizer(Optimizer::Sgd).learning_rate(1.0);
            let (indices, offsets) = (vector(&[row as i64]), vector(&[0_i64, 1]));
            table_batched_embedding_bag(&table, &indices, &offsets, options)?.backward()
        });
        assert_eq!(values(&table), [-200.0, -200.0]);
    });
}

#[test]
fn every_batch_moves_the_running_statistics() {
    on_a_thread(STACK, || {
        let (mean, variance) = (vector(&[1.0]), vector(&[1.0]));
        let batch = Tensor::zeros([2, 1], DType::F64).unwrap();
        repeat_on_two_threads(200, |_| {
            let options = BatchNormOptions::default().training(true).momentum(0.01);
            batch.batch_norm_with(Some(&mean), Some(&variance), None, None, options)?;
            cranegrad::eval(&(mean.clone(), variance.clone()))
        });
        assert_close(&(mean, variance), &[0.99_f64.powi(400); 2], 1e-12);
    });
}

/// Gives the sum of a tensor that is no input, once the other thread's op is running too.
struct Peek(Tensor, Arc<Barrier>);

impl CustomOp for Peek {
    fn forward(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
        self.1.wait();
        let sum = self.0.sum_all();
        if self.0.numel() == 1 {
            self.1.wait();
        }
        Ok(vec![sum?])
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![None])
    }

    fn opaque(&self, _: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output(DType::F64, [0_usize; 0])))
    }
}

/// Each thread adds the other's sum to its own first element.
fn add_crosswise(tensors: &[Tensor; 2]) -> [Result<()>; 2] {
    let both_run = Arc::new(Barrier::new(2));
    on_two_threads(|number| {
        let peek = || Peek(tensors[1 - number].clone(), both_run.clone());
        let step = jit(|own: &Tensor| own.select(0, 0)?.add_(&peek().call([0.0])?[0]).map(drop));
        step.call(&tensors[number])
    })
}

#[test]
fn opaque_ops_that_read_what_the_other_call_writes_see_the_old_values() {
    on_a_thread(STACK, || {
        let tensors = [vector(&[1.0]), vector(&[10.0])];
        assert!(add_crosswise(&tensors).iter().all(Result::is_ok));
        assert_eq!(values(&tensors), [11.0, 11.0]);
    });
}

#[test]
fn one_of_them_fails_if_both_tensors_are_being_overwritten() {
    on_a_thread(STACK, || {
        let tensors = [0, 1].map(|_| vector(&[1.0; 10_000]));
        let mut outcomes = add_crosswise(&tensors);
        let failed = usize::from(outcomes[0].is_ok());
        outcomes.swap(0, failed);
        let [first, second] = outcomes;
        assert_fails(first, ErrorKind::Alias, "another thread's call is writing this tensor");
        second.unwrap();
        assert_eq!((values(&tensors[failed])[0], values(&tensors[1 - failed])[0]), (1.0, 10_001.0));
    });
}
