//! Absurd sizes, steps, pads and counts are errors or have their plain meaning. Nothing overflows,
//! which in a test build would panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad::nested::Nested;
use cranegrad::{AvgPoolOptions, ConvOptions, CrossEntropyOptions, MaxPoolOptions};
use cranegrad::{Backend, DType, ErrorKind, Generator, Result, Tensor, float8, jit, sparse, vjp};

use crate::support::{values, vector, wave};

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
    let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-12 * b.abs().max(1.0);
    got.len() == want.len() && got.iter().zip(want).all(is_close)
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
