//! Resident memory over a long life: `cargo bench --bench soak [-- NAME...]`.
//!
//! Each case runs in a fresh process. The benchmark fails if one grows after its first fifth by more
//! than what it keeps.

#[path = "../tests/support/kept.rs"]
mod kept;
#[path = "support/process.rs"]
mod process;
#[path = "../tests/support/mod.rs"]
mod support;

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Result, Tensor, Tree, counters, eval, jit, no_grad, tree, value_and_grad};
use support::{Classifier, vector, wave};

const STEPS: usize = 100_000;
const PROGRAMS: usize = 10_000;
const SAMPLES: usize = 5;
/// In megabytes. That is 13 bytes a step, or 125 a program.
const MAX_GROWTH: f64 = 1.0;

const KEPT_STEPS: usize = 10_000;
/// In megabytes: a tenth of each step's batch. Resident memory includes the gaps that the system's allocator
/// leaves between results. `tests/kept.rs` counts the bytes that are in use, and has a tighter bound.
const MAX_KEPT_GROWTH: f64 = 52.0;

type Case = fn() -> Result<()>;

const CASES: [(&str, Case); 7] = [
    ("100,000 steps in `jit`, the batch size changing", compiled_steps),
    ("100,000 steps by tape, the batch size changing", taped_steps),
    ("100,000 steps that fail on an index", failing_steps),
    ("100,000 parallel steps in a pool that is kept busy", steps_in_a_busy_pool),
    ("10,000 programs of one `jit` function", programs_of_one_function),
    ("10,000 `jit` functions, each dropped", dropped_functions),
    ("10,000 programs of deferred work", deferred_programs),
];

fn main() -> Result<()> {
    if let Some(&[case]) = process::case().as_deref() {
        return match case.checked_sub(CASES.len()) {
            Some(number) => kept_results(kept::STEPS[number].1),
            None => CASES[case].1(),
        };
    }
    println!("| MB after | 20% | 40% | 60% | 80% | 100% |\n|{}", " --- |".repeat(1 + SAMPLES));
    let level = CASES.map(|(name, _)| (name.to_owned(), MAX_GROWTH));
    let keeping =
        kept::STEPS.map(|(name, _)| (format!("10,000 steps that keep {name}"), MAX_KEPT_GROWTH));
    let cases = level.into_iter().chain(keeping).enumerate();
    let mut grown = Vec::new();
    for (case, (name, max_growth)) in cases.filter(|(_, case)| process::is_chosen(&case.0)) {
        let samples = process::in_child(&[case]);
        let cells: Vec<_> = samples.iter().map(|megabytes| format!("{megabytes:.1}")).collect();
        println!("| {name} | {} |", cells.join(" | "));
        grown.extend((samples[SAMPLES - 1] > samples[0] + max_growth).then_some(name));
    }
    assert!(grown.is_empty(), "memory grew in {grown:?}");
    Ok(())
}

/// Runs `step` so many times, and prints the resident memory at even intervals.
fn soak(count: usize, mut step: impl FnMut(usize) -> Result<()>) -> Result<()> {
    for number in 1..=count {
        step(number)?;
        if number % (count / SAMPLES) == 0 {
            println!("{}", process::megabytes("VmRSS"));
        }
    }
    Ok(())
}

fn kept_results(step: kept::Step) -> Result<()> {
    let (mut step, mut history) = (kept::looping(step)?, Vec::new());
    soak(KEPT_STEPS, |_| step().map(|result| history.push(result)))
}

fn batch(number: usize) -> (Tensor, Tensor) {
    Classifier::batch(2 + number * 37 % 61)
}

fn train(
    (model, adam, (x, y)): (&Classifier, &AdamW, &(Tensor, Tensor)),
) -> Result<(Classifier, AdamW)> {
    adam.step(model, &value_and_grad(model, |model| model.loss(x, y))?.1, 1e-3)
}

fn compiled_steps() -> Result<()> {
    let (step, mut model) = (jit(train), Classifier::new());
    let mut adam = AdamW::new(&model, AdamWOptions::default())?;
    soak(STEPS, |number| {
        step.call((&model, &adam, &batch(number))).map(|next| (model, adam) = next)
    })
}

fn taped_steps() -> Result<()> {
    let model = tree::map(&Classifier::new(), Tensor::with_grad)?;
    let descend = |w: &Tensor| w.sub_(w.take_grad().expect("it was used").mul(1e-3)?).map(drop);
    soak(STEPS, |number| {
        let (x, y) = batch(number);
        model.loss(&x, &y)?.backward()?;
        no_grad(|| tree::leaves(&model).iter().try_for_each(descend))
    })
}

fn failing_steps() -> Result<()> {
    let (step, model) = (jit(train), Classifier::new());
    let adam = AdamW::new(&model, AdamWOptions::default())?;
    soak(STEPS, |number| {
        let batch = (wave(&[2, 5]), vector(&[0, 3 + number as i64]));
        assert!(step.call((&model, &adam, &batch)).is_err());
        Ok(())
    })
}

/// The helpers that each call asks for never arrive.
fn steps_in_a_busy_pool() -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let (step, x) = (jit(|x: &Tensor| x.matmul(x)), wave(&[162, 162]));
    let (_running, done) = std::sync::mpsc::channel::<()>();
    pool.spawn(move || done.iter().for_each(drop));
    pool.install(|| soak(STEPS, |_| step.call(&x).map(drop)))
}

/// A different program for each number.
#[derive(Tree)]
struct Recipe(#[tree(static)] usize);

impl Recipe {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let step = |x: Tensor, digit: usize| match self.0 >> (2 * digit) & 3 {
            0 => x.sin(),
            1 => x.square(),
            2 => x.tanh(),
            _ => x.add(x.mean_all()?),
        };
        (0..7).try_fold(x.clone(), step)
    }
}

/// As [`soak`], and checks that each step compiled a program.
fn soak_programs(run: impl Fn(&Recipe, &Tensor) -> Result<Tensor>) -> Result<()> {
    // An odd factor mixes long and short programs evenly.
    let (x, recipe) = (wave(&[64]), |number| Recipe(number * 6151));
    soak(PROGRAMS, |number| {
        let before = counters();
        run(&recipe(number), &x)?.to_vec::<f32>()?;
        assert!((counters() - before).compiles > 0);
        Ok(())
    })
}

fn programs_of_one_function() -> Result<()> {
    let function = jit(|(recipe, x): (&Recipe, &Tensor)| recipe.apply(x));
    soak_programs(|recipe, x| function.call((recipe, x)))
}

fn dropped_functions() -> Result<()> {
    soak_programs(|recipe, x| jit(|x: &Tensor| recipe.apply(x)).call(x))
}

fn deferred_programs() -> Result<()> {
    // Work of a new length is compiled only once it has come four times in a row.
    soak_programs(|recipe, x| {
        (0..3).try_for_each(|_| eval(&recipe.apply(x)?))?;
        recipe.apply(x)
    })
}
