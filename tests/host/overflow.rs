//! Absurd sizes, steps, pads and counts are errors or have their plain meaning. Nothing overflows,
//! which in a test build would panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad::cuda::Architecture;
use cranegrad::custom::Registry;
use cranegrad::nested::Nested;
use cranegrad::{AvgPoolOptions, ConvOptions, CrossEntropyOptions, MaxPoolOptions};
use cranegrad::{Backend, DType, Device, ErrorKind, Generator, Result, Size, Tensor};
use cranegrad::{float8, jit, sparse, vjp};

use crate::support::{all_close, assert_fails, values, vector, wave};

const EXTREMES: [i64; 9] = [
    i64::MIN,
    i64::MIN + 1,
    -(1 << 48),
    1 << 44,
    1 << 48,
    (1 << 48) + 1,
    1 << 62,
    i64::MAX - 1,
    i64::MAX,
];

type Outcome = Result<Vec<f64>, ErrorKind>;
type Probe = fn(&Tensor, i64) -> Result<Tensor>;

macro_rules! probes {
    (|$x:ident, $n:ident| $($body:expr,)*) => {
        &[$((stringify!($body), |$x, $n| $body)),*]
    };
}

/// Each takes a tensor of the shape `[2, 2, 4]`.
const PROBES: &[(&str, Probe)] = probes!(
    |x, n| x.reshape([n, n, -1]),
    x.i(..0)?.reshape([n, 0, n]),
    x.expand([n, -1, -1, -1]),
    x.repeat([n, 1, n]),
    x.repeat([1, n, 0]),
    x.narrow(2, n, n),
    x.narrow(2, 1, n),
    x.slice(2, n, i64::MAX, 2),
    x.slice(2, 1, n, n.saturating_abs())?.slice(2, 0, n, n.saturating_abs()),
    x.slice(2, x.size(2)? * n, x.size(2)? + n, 1),
    x.select(2, n),
    x.i((.., ..=n)),
    x.split([n, n, 4], 2).map(|mut pieces| pieces.remove(0)),
    x.split([n, n.wrapping_neg(), 4], 2).map(|mut pieces| pieces.remove(0)),
    x.chunk(n, 2).map(|mut pieces| pieces.remove(0)),
    x.pad([n, n], 0),
    x.pad([n, n.wrapping_neg()], 0),
    x.roll(&[n], &[2]),
    x.tril(n),
    x.triu(n),
    x.unsqueeze(n),
    x.flatten(0, n),
    x.sum(&[n], false),
    x.topk(n, 2, true).map(|pair| pair.0),
    x.pow(n),
    x.index_select(2, &vector(&[n])),
    x.permute_blocks([[n, n]], &[1, 0]),
    x.layer_norm([n], None, None, 1e-5),
    x.group_norm(n, None, None, 1e-5),
    x.conv1d_with(x, None, ConvOptions::default().stride(&[n])),
    x.conv1d_with(x, None, ConvOptions::default().padding(&[n]).dilation(&[n])),
    x.conv1d_with(x, None, ConvOptions::default().groups(n)),
    x.max_pool2d_with(&[n], MaxPoolOptions::default().ceil_mode(true)),
    x.avg_pool2d_with(&[2], AvgPoolOptions::default().stride(&[n])),
    vector(&[0_i64]).embedding(&x.i(0)?, Some(n)),
    vector(&[0_i64]).embedding_bag(&x.i(0)?, Some(&vector(&[0, n]))),
    x.i(0)?.cross_entropy_with(&vector(&[0, n]), CrossEntropyOptions::default().ignore_index(n)),
    Tensor::eye(n, x.dtype()),
    Tensor::arange_step(n, i64::MAX, n, x.dtype()),
    Generator::new(0)?.uniform([n, 2], x.dtype()),
    float8::Histories::new(n as usize).map(|_| x.clone()),
    Nested::new([x])?.to_padded_with(0, [1, n, n, 4]),
    sparse::pack_segments(x, &vector(&[1_i64, 1]), n, 0),
    sparse::pack_segments(x, &vector(&[n, n]), 2, 0),
    sparse::unpack_segments(x, &vector(&[n, n]), 2),
    sparse::permute_pooled_embs(&x.i(0)?, [n, n, 4], &[2, 1, 0]),
    sparse::table_batched_embedding_bag(
        &[x.i(0)?],
        &vector(&[0_i64]),
        &vector(&[0, n]),
        Default::default()
    ),
);

/// The output and the gradient, unless the output is too large to compute.
fn outcome(probe: Probe, x: &Tensor, n: i64, backend: Backend) -> Outcome {
    let step = jit(|x: &Tensor| {
        let (y, pullback) = vjp(x, |x| probe(x, n))?;
        let gradient = pullback.call(&y.full_like(1)?)?;
        Ok(if y.numel() < 1000 { vec![y, gradient] } else { Vec::new() })
    });
    step.backend(backend).call(x).map(|results| values(&results)).map_err(|error| error.kind())
}

fn are_sound([interpreted, fixed, dynamic]: &[Outcome; 3]) -> bool {
    use ErrorKind::{Internal, OutOfMemory, Panic, Shape};
    match (interpreted, fixed, dynamic) {
        // A huge shift stays in the expression of a dynamic size, which is then refused.
        (Ok(want), Ok(got), Err(Shape)) => agree(got, want),
        // The interpreter computes even what is never read.
        (Err(OutOfMemory), Ok(want), Ok(got)) => agree(got, want),
        (Ok(want), Ok(fixed), Ok(dynamic)) => agree(fixed, want) && agree(dynamic, want),
        (Err(a), Err(b), Err(c)) => [a, b, c].iter().all(|kind| !matches!(kind, Internal | Panic)),
        _ => false,
    }
}

fn agree(got: &[f64], want: &[f64]) -> bool {
    all_close(got, want, 1e-12)
}

#[test]
fn static_and_dynamic_sizes_agree_with_the_interpreter() -> Result<()> {
    let x = wave(&[2, 2, 4]).to(DType::F64)?;
    let dynamic = x.independent(0)?.independent(1)?.independent(2)?;
    let mut faults = Vec::new();
    for &(text, probe) in PROBES {
        for n in EXTREMES {
            let ways = [
                (&x, Backend::Interpreter),
                (&x, Backend::Compiled),
                (&dynamic, Backend::Compiled),
            ];
            let run = || ways.map(|(x, backend)| outcome(probe, x, n, backend));
            let outcomes = catch_unwind(AssertUnwindSafe(run));
            let is_sound = outcomes.as_ref().is_ok_and(are_sound);
            faults.extend((!is_sound).then(|| format!("{text} for {n}: {outcomes:?}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

type Offset = fn(Size) -> Size;

#[test]
fn huge_terms_that_cancel_give_the_right_element() -> Result<()> {
    // Each is 1 where `n` is 2.
    let offsets: [Offset; 6] = [
        |n| (n - 2) * (1_i64 << 61) + 1,
        |n| (n - 2) * (1_i64 << 62) * 8 / (1_i64 << 62) + 1,
        |n| (&n * &n - 4) * (1_i64 << 60) + 1,
        |n| (n * (1_i64 << 61) - (1_i64 << 62)).max(0) * i64::MAX + 1,
        |n| (n - 1) * i64::MAX / i64::MAX,
        |n| (n - 3) / -1,
    ];
    let x = wave(&[8]);
    for offset in offsets {
        let pick = jit(|(x, n): (&Tensor, Size)| x.narrow(0, offset(n), 1)?.neg());
        assert_eq!(values(&pick.call((&x, 2_usize))?), [-values(&x)[1]]);
        assert!(pick.call((&x, 100_usize)).is_err_and(|e| e.kind() != ErrorKind::Internal));
    }
    Ok(())
}

#[test]
fn a_size_that_overflows_is_refused_wherever_it_goes() {
    let undefined: [Offset; 4] = [
        |n| n * i64::MAX / i64::MAX,
        |n| n + i64::MAX - i64::MAX,
        |n| (n * (1_i64 << 62)).min(3),
        |n| n / 0,
    ];
    let uses: [fn(&Tensor, Size) -> Result<Tensor>; 5] = [
        |x, n| x.narrow(0, n, 1),
        |x, n| x.slice(0, 0, n, 1),
        |x, n| x.add(n.to_tensor()?),
        |x, n| x.add(n.get()),
        |x, n| if n > 5 { x.neg() } else { x.abs() },
    ];
    for (size, function) in undefined.iter().flat_map(|size| uses.map(|own| (size, own))) {
        let (x, words) = (wave(&[8]), "a size has overflowed");
        let dynamic = jit(|(x, n): (&Tensor, Size)| function(x, size(n)));
        assert_fails(dynamic.call((&x, 2_usize)), ErrorKind::Shape, words);
        assert_fails(
            jit(|x: &Tensor| function(x, size(2.into()))).call(&x),
            ErrorKind::Shape,
            words,
        );
    }
}

#[test]
fn a_size_that_overflows_only_in_a_later_call_is_refused_there() -> Result<()> {
    let cubed = |n: Size| (&n * &n * &n).min(&n * &n * 3 + 1);
    let scaled = jit(|(x, n): (&Tensor, Size)| x.mul(cubed(n).to_tensor()?));
    let x = vector(&[1_i64, 2]);
    assert_eq!(values(&scaled.call((&x, 2_usize))?), [8.0, 16.0]);
    assert_fails(scaled.call((&x, 1_usize << 22)), ErrorKind::Shape, "overflow");
    let returned = jit(|n: Size| Ok(cubed(n)));
    assert_eq!(returned.call(2_usize)?.get(), 8);
    assert_fails(returned.call(1_usize << 22)?.to_tensor(), ErrorKind::Shape, "overflow");
    Ok(())
}

/// Compiled code must refuse the program, or give what the interpreter does. Says whether it ran.
fn refuses_or_agrees(text: &str, inputs: &[Tensor], device: Device) -> Result<bool> {
    let want = Registry::default().run(text, inputs, Backend::Interpreter);
    let inputs = inputs.iter().map(|x| x.copied()?.to_device(device));
    match Registry::default().run(text, &inputs.collect::<Result<Vec<_>>>()?, Backend::Compiled) {
        Ok(got) => assert_eq!(values(&got), values(&want?), "{text}"),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Shape, "{error}: {text}");
            return Ok(false);
        }
    }
    Ok(true)
}

#[test]
fn no_offset_in_text_overflows() -> Result<()> {
    let uses = [
        "%y: f32[1, 12] = neg %row",
        "%t: f32[12, 1] = permute %row dims=[1, 0]  %y: f32[1, 1] = matmul %row, %t",
        "%a: f32[3, 4] = reshape %row  %b: f32[4, 3] = permute %a dims=[1, 0]
         %c: f32[12] = reshape %b  %y: f32[12] = abs %c",
        "%n: f32[1, 12] = neg %row
         %y: f32[8, 12] = update %x, %n through=[slice dim=0 start=START step=1 len=1]",
    ];
    let x = Tensor::arange(96)?.to(DType::F32)?.reshape([8, 12])?;
    let (inputs, gpu) = ([x, wave(&[2])], simulated_gpu::new(Architecture::Sm80));
    for (bits, rest) in [20, 56, 58, 61].into_iter().flat_map(|bits| uses.map(|own| (bits, own))) {
        let start = format!("{}*s0 - {}", 1_i64 << bits, (2_i64 << bits) - 3);
        let text = format!(
            "cranegrad-ir 1 graph(%x: f32[8, 12], %two: f32[s0]) {{
               %row: f32[1, 12] = slice %x dim=0 start=START step=1  {rest}  return %y }}"
        );
        for device in [Device::Cpu, gpu] {
            let has_run = refuses_or_agrees(&text.replace("START", &start), &inputs, device)?;
            assert!(has_run || bits > 20);
        }
    }
    Ok(())
}
