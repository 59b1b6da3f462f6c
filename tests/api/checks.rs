//! Checks on numbers, divisors and indices, whether those are constants or come when the program runs.

use cranegrad::cuda::Architecture;
use cranegrad::custom::Registry;
use cranegrad::optim::{AdamW, Sgd};
use cranegrad::{Backend, DType, Error, ErrorKind, Generator, Result, Size, Tensor};
use cranegrad::{counters, grad, jit, scan, sparse, vmap};

use crate::support::{Way, assert_fails, matrix, values, vector, wave};

type WithNumber = fn(&Tensor, &Tensor) -> Result<Tensor>;

const BACKENDS: [Backend; 2] = [Backend::Compiled, Backend::Interpreter];

/// Each puts the number into a tensor of the dtype of `x`, which has two elements.
const FILLERS: [WithNumber; 8] = [
    |x, n| x.clamp(n, n),
    |x, n| x.clamp_max(n),
    |x, n| x.masked_fill(&vector(&[true, false]), n),
    |x, n| x.copied()?.fill_(n),
    |x, n| x.copied()?.clamp_min_(n),
    |x, n| Tensor::full([2], n, x.dtype()),
    |x, n| x.pad([1, 0], n),
    // Nothing uses the result.
    |x, n| x.full_like(n).and_then(|_| x.copied()),
];

/// The kind, the operation and the cause.
fn gist(error: Error) -> (ErrorKind, String, String) {
    let text = error.to_string();
    let cause = text.split_once(": ").expect("an operation is named").1;
    (error.kind(), error.op().unwrap_or_default().into(), cause.into())
}

/// Asserts that each of `numbers` is refused or not, as its flag says, and does as an argument what it
/// does as a constant.
#[track_caller]
fn assert_like_constants<N: Into<Tensor> + Copy + std::fmt::Debug>(
    function: WithNumber,
    x: &Tensor,
    numbers: &[(N, bool)],
) {
    let outcome = |y: Result<Tensor>| y.map(|y| format!("{:?}", values(&y))).map_err(gist);
    for backend in BACKENDS {
        let compiled = jit(|(x, n): (&Tensor, &Tensor)| function(x, n)).backend(backend);
        for &(number, is_legal) in numbers {
            let want = outcome(function(x, &number.into()));
            assert_eq!(want.is_ok(), is_legal, "{number:?} gives {want:?}");
            assert_eq!(outcome(compiled.call((x, &number.into()))), want);
        }
        assert_eq!(compiled.compiles(), 1);
    }
}

#[test]
fn a_number_must_fit_as_an_argument_too() -> Result<()> {
    let (bytes, halves) = (vector(&[1_i8, -2]), vector(&[1.0, -2.0]).to(DType::F16)?);
    for filler in FILLERS {
        let integers = [(127, true), (128, false), (-128, true), (-1000, false)];
        assert_like_constants(filler, &bytes, &integers);
        let floats = [(-1e9, false), (65_519.0, true), (65_520.0, false), (-f64::INFINITY, true)];
        assert_like_constants(filler, &halves, &floats);
    }
    Ok(())
}

#[test]
fn what_each_dtype_holds() -> Result<()> {
    let fill: WithNumber = |x, n| x.full_like(n);
    let like = |dtype| Tensor::zeros([1], dtype);
    let unsigned = [(-255, true), (-256, false), (255, true), (256, false)];
    assert_like_constants(fill, &like(DType::U8)?, &unsigned);
    let truncated = [(127.9, true), (128.0, false), (-128.9, true), (-129.0, false)];
    assert_like_constants(fill, &like(DType::I8)?, &truncated);
    let end = 2_f64.powi(63);
    let widest = [(-end, true), (end, false), (f64::NAN, false)];
    assert_like_constants(fill, &like(DType::I64)?, &widest);
    assert_like_constants(fill, &like(DType::I32)?, &[(1_i64 << 31, false), (-1 << 31, true)]);
    assert_like_constants(fill, &like(DType::F16)?, &[(70_000, false), (60_000, true)]);
    assert_like_constants(fill, &like(DType::F32)?, &[(1e39, false), (f64::NAN, true)]);
    Ok(())
}

#[test]
fn where_checks_its_numbers_as_pytorch_does() -> Result<()> {
    let second: WithNumber = |x, n| x.r#where(&vector(&[true, false]), n);
    let first: WithNumber = |x, n| n.r#where(&vector(&[true, false]), x);
    for choose in [first, second] {
        assert_like_constants(choose, &vector(&[1_i8, 2]), &[(1000, false), (100, true)]);
        assert_like_constants(choose, &vector(&[1_f32, 2.0]), &[(1e39, false), (1e38, true)]);
    }
    let halves = vector(&[1.0, 2.0]).to(DType::F16)?;
    assert_like_constants(second, &halves, &[(-1e9, true)]);
    assert_eq!(values(&second(&halves, &(-1e9).into())?), [1.0, -f64::INFINITY]);
    Ok(())
}

#[test]
fn the_exponent_of_an_integer_is_checked() -> Result<()> {
    let x = vector(&[1_i8, 2, -3]);
    assert_like_constants(|x, n| x.pow(n), &x, &[(3, true), (-1, false), (200, false), (0, true)]);
    assert_eq!(values(&x.pow(vector(&[-1_i8]))?), [1.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_dynamic_size_must_fit_too() -> Result<()> {
    let lengths = jit(|x: &Tensor| x.full_like(x.size(0)?.to_tensor()?));
    let bytes = |len: i64| Tensor::zeros([len], DType::I8)?.dynamic(0);
    assert_eq!(values(&lengths.call(&bytes(2)?)?), [2.0, 2.0]);
    assert_fails(lengths.call(&bytes(200)?), ErrorKind::Argument, "full_like: i8 cannot hold 200");
    assert_eq!(lengths.compiles(), 1);
    Ok(())
}

#[test]
fn a_number_is_checked_within_transforms() -> Result<()> {
    let transformed: [WithNumber; 5] = [
        |x, n| grad(x, |x| x.clamp_min(n)?.sum_all()),
        |x, n| {
            let inner = |row: &Tensor| scan(&(), row, |(), x| Ok(((), x.clamp_min(n)?)));
            Ok(scan(&(), &x.expand([3, 2])?, |(), row| inner(row))?.1)
        },
        |x, n| vmap(x, |x| x.clamp_min(n)),
        |x, n| Ok(scan(&(), x, |(), x| Ok(((), x.clamp_min(n)?)))?.1),
        |x, n| cranegrad::checkpoint(|| x.clamp_min(n)),
    ];
    for function in transformed {
        let (compiled, x) = (jit(|(x, n): (&Tensor, &Tensor)| function(x, n)), wave(&[2]));
        assert_eq!(values(&compiled.call((&x, 0.0))?), values(&function(&x, &0.0.into())?));
        let words = "clamp_min: f32 cannot hold -1e39";
        assert_fails(compiled.call((&x, -1e39)), ErrorKind::Argument, words);
    }
    Ok(())
}

#[test]
fn a_printed_check_still_shows_the_number() -> Result<()> {
    let args = [vector(&[1_i8]), Tensor::from(1000)];
    let report = jit(|(x, n): (&Tensor, &Tensor)| x.clamp_max(n)).inspect((&args[0], 0))?;
    let replayed = Registry::default().run(&report.passes[0].ir, &args, Backend::Compiled);
    assert_fails(replayed, ErrorKind::Argument, "clamp_max: i8 cannot hold 1000");
    Ok(())
}

#[test]
fn checking_a_number_takes_no_kernel_and_no_copy() -> Result<()> {
    let step = jit(|(x, n): (&Tensor, &Tensor)| x.narrow(0, 1, 99_999)?.clamp_min_(n).map(drop));
    let x = wave(&[100_000]);
    step.call((&x, -0.5))?;
    let (held, before) = (values(&x), counters());
    assert_fails(step.call((&x, 1e39)), ErrorKind::Argument, "f32 cannot hold 1e39");
    assert_eq!(counters().kernels, before.kernels);
    assert_eq!(values(&x), held);

    let (device, log) = simulated_gpu::with_log(Architecture::Sm80, 1 << 24);
    let (x, waits) = (wave(&[8]).to_device(device)?, || format!("{:?}", log.waits));
    let clamp = jit(|(x, n): (&Tensor, &Tensor)| x.clamp_min(n));
    let before = waits();
    clamp.call((&x, 0.0))?;
    assert_fails(clamp.call((&x, 1e39)), ErrorKind::Argument, "f32 cannot hold 1e39");
    assert_eq!(waits(), before);
    Ok(())
}

#[test]
fn a_check_leaves_the_strides_of_a_result_alone() -> Result<()> {
    let has_rows = jit(|(x, n): (&Tensor, &Tensor)| {
        Ok([x.clamp_min(n)?, x.remainder(x)?].map(|y| y.is_contiguous()).to_vec())
    });
    assert_eq!(has_rows.call((&matrix().to(DType::I8)?.transpose(0, 1)?, 2))?, [false, false]);
    Ok(())
}

#[test]
fn the_rate_of_a_fused_embedding_step_is_checked() {
    let step = jit(|(table, rate): (&Tensor, &Tensor)| {
        let options = sparse::BagOptions::default().optimizer(sparse::Optimizer::Sgd);
        let (indices, offsets) = (vector(&[0_i64]), vector(&[0_i64, 1]));
        grad(table, |table| {
            let (tables, options) = ([table.clone()], options.learning_rate(rate));
            sparse::table_batched_embedding_bag(&tables, &indices, &offsets, options)?.sum_all()
        })
    });
    let table = matrix();
    for rate in [f64::NAN, -0.5, f64::INFINITY] {
        assert_fails(step.call((&table, rate)), ErrorKind::Argument, "must be finite and at least");
    }
    assert_eq!(values(&table), values(&matrix()));
}

const BY_ZERO: &str = "an integer is divided by zero";
const DIVISIONS: [WithNumber; 2] = [|x, y| x.floor_divide(y), |x, y| x.remainder(y)];

#[test]
fn an_integer_is_not_divided_by_zero() -> Result<()> {
    let (x, zeros, gpu) =
        (vector(&[7_i8, -7]), vector(&[2_i8, 0]), simulated_gpu::new(Architecture::Sm80));
    for divide in DIVISIONS {
        // In `i8`, 256 is 0.
        assert_like_constants(divide, &x, &[(2, true), (0, false), (256, false), (-1, true)]);
        let mapped = jit(|pair: &(Tensor, Tensor)| vmap(pair, |(x, y)| divide(x, y)));
        for device in [x.device(), gpu] {
            let pair = (x.to_device(device)?, zeros.to_device(device)?);
            assert_fails(mapped.call(&pair), ErrorKind::Argument, BY_ZERO);
        }
        let by_size = jit(|(x, n): (&Tensor, Size)| divide(x, &n.to_tensor()?));
        assert_eq!(values(&by_size.call((&x, 3_usize))?), values(&divide(&x, &3.into())?));
        assert_fails(by_size.call((&x, 0_usize)), ErrorKind::Argument, BY_ZERO);
    }
    Ok(())
}

#[test]
fn a_zero_among_the_divisors_is_an_error_in_every_way() {
    for way in Way::ALL {
        eprintln!("{way:?}");
        for divide in DIVISIONS {
            let scaled = |x: &[Tensor]| x[0].mul(divide(&vector(&[7, -7]), &vector(&[2, 0]))?);
            assert_fails(way.run(&scaled, &[wave(&[2])]), ErrorKind::Argument, BY_ZERO);
        }
    }
}

#[test]
fn no_elements_and_floats_may_be_divided_by_zero() -> Result<()> {
    let empty = vector::<i64>(&[]);
    for divide in DIVISIONS {
        assert_like_constants(divide, &empty, &[(0, true)]);
        let compiled = jit(|(x, y): (&Tensor, &Tensor)| divide(x, y));
        let zero = vector(&[0_i64]);
        assert_eq!(compiled.call((&empty.dynamic(0)?, &zero))?.shape(), [0]);
        let pair = vector(&[1_i64, 2]).dynamic(0)?;
        assert_fails(compiled.call((&pair, &zero)), ErrorKind::Argument, BY_ZERO);
    }
    assert_eq!(values(&vector(&[1.0]).floor_divide(0)?), [f64::INFINITY]);
    Ok(())
}

#[test]
fn a_constant_divisor_is_not_checked_again() -> Result<()> {
    let x = vector(&[7_i64, -7]);
    let divided = jit(|x: &Tensor| x.floor_divide(2)?.remainder(x.full_like(3)?));
    let report = divided.inspect(&x)?;
    assert!(!report.passes.last().unwrap().ir.contains("check") && report.kernels.len() == 1);
    assert_eq!(values(&divided.call(&x)?), [0.0, 2.0]);
    Ok(())
}

/// Each takes a matrix of 2 rows and 3 columns, and two indices, of which the second is out of range.
const INDEXINGS: [WithNumber; 8] = [
    |x, index| x.cross_entropy(index),
    |x, index| index.embedding(x, None),
    |x, index| x.gather(1, &index.unsqueeze(1)?),
    |x, index| x.index_add(0, index, &matrix()),
    |x, index| matrix().index_add(0, index, x),
    |x, index| x.add(matrix().index_select(0, index)?),
    |x, index| x.index_select(0, index)?.select(0, 0),
    |x, index| x.index_select(0, index).and_then(|_| x.neg()),
];

#[test]
fn a_bad_index_is_an_error_however_little_of_the_result_is_used() -> Result<()> {
    let (good, bad) = (vector(&[0_i64, 1]), vector(&[0_i64, 7]));
    let (gpu, words) = (simulated_gpu::new(Architecture::Sm80), "index 7 is out of range");
    for indexing in INDEXINGS {
        let gradient = |(x, index): (&Tensor, &Tensor)| grad(x, |x| indexing(x, index)?.sum_all());
        let (compiled, interpreted) = (jit(gradient), jit(gradient).backend(Backend::Interpreter));
        let (x, x_on_gpu) = (matrix(), matrix().to_device(gpu)?);
        assert_eq!(compiled.call((&x, &good))?.shape(), [2, 3]);
        assert_fails(compiled.call((&x, &bad)), ErrorKind::Index, words);
        assert_fails(interpreted.call((&x, &bad)), ErrorKind::Index, words);
        assert_fails(compiled.call((&x_on_gpu, &bad.to_device(gpu)?)), ErrorKind::Index, words);
        let split = jit(|(x, index): (&Tensor, &Tensor)| indexing(x, index));
        assert_fails(split.vjp((&x, &bad)), ErrorKind::Index, words);
    }
    Ok(())
}

#[test]
fn an_unused_index_is_judged_alike_with_static_and_dynamic_sizes() -> Result<()> {
    let unused = |(x, index): (&Tensor, &Tensor)| x.index_select(1, index).and_then(|_| x.neg());
    let (bad, empty) = (vector(&[0_i64, 7]), matrix().narrow(0, 0, 0)?);
    let compiled = jit(unused);
    for x in [empty.clone(), empty.dynamic(0)?] {
        assert_eq!(compiled.call((&x, &bad))?.shape(), [0, 3]);
    }
    let dynamic = compiled.call((&matrix().dynamic(0)?, &bad));
    assert_fails(dynamic, ErrorKind::Index, "index 7 is out of range");
    Ok(())
}

#[test]
fn an_index_that_a_kernel_reads_gets_no_other_check() -> Result<()> {
    for indexing in &INDEXINGS[..3] {
        let gradient = jit(|(x, i): (&Tensor, &Tensor)| grad(x, |x| indexing(x, i)?.sum_all()));
        let report = gradient.inspect((&matrix(), &vector(&[0_i64, 1])))?;
        assert!(!report.passes.last().unwrap().ir.contains("check"));
    }
    Ok(())
}

#[test]
fn probabilities_and_rates_are_checked_as_arguments() {
    let users: [WithNumber; 3] = [
        |x, p| x.dropout(p, &Generator::new(0)?),
        |x, rate| Ok(Sgd::new(x, Default::default())?.step(x, x, rate)?.0),
        |x, rate| Ok(AdamW::new(x, Default::default())?.step(x, x, rate)?.0),
    ];
    for user in users {
        assert_like_constants(user, &wave(&[4]), &[(0.0, true), (-0.5, false), (f64::NAN, false)]);
    }
    assert_like_constants(users[0], &wave(&[4]), &[(10.0, false), (1.0, true)]);
}
