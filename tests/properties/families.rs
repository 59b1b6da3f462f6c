//! The five operator families, on random shapes and strides.

use cranegrad::aqlm::{self, Route};
use cranegrad::float8::{self, Cast, Format, LinearOptions};
use cranegrad::nested::Nested;
use cranegrad::quantized::{self, Grid};
use cranegrad::sparse::{self, BagOptions};
use cranegrad::testing::strategies::{Sample, broadcastable, strided};
use cranegrad::testing::{GradcheckOptions, gradcheck_with};
use cranegrad::{Backend, BagMode, DType, Result, Tensor, Tree, jit, vjp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::seeded;
use crate::support::{assert_close, values, vector, wave};

fn samples(dtype: DType, shapes: Vec<Vec<usize>>) -> impl Strategy<Value = Vec<Sample>> {
    shapes.into_iter().map(|shape| strided(dtype, shape, -2.0..2.0)).collect::<Vec<_>>()
}

fn tensors(samples: &[Sample]) -> Result<Vec<Tensor>> {
    samples.iter().map(Sample::tensor).collect()
}

fn to_second_order<R: Tree>(
    samples: &[Sample],
    function: impl Fn(&Vec<Tensor>) -> Result<R>,
) -> Result<(), TestCaseError> {
    let curved = |x: &Vec<Tensor>| cranegrad::tree::map(&function(x)?, Tensor::sin);
    gradcheck_with(
        &tensors(samples)?,
        GradcheckOptions::default().order(2).max_elements(12),
        curved,
    )?;
    Ok(())
}

/// The output and the gradients of `function`, which rounds, and so has no finite differences.
fn on(
    backend: Backend,
    x: &[Tensor],
    function: impl Fn(&Vec<Tensor>) -> Result<Tensor>,
) -> Result<(Tensor, Vec<Tensor>)> {
    let both = |x: &Vec<Tensor>| {
        let (output, pullback) = vjp(x, &function)?;
        Ok((output.clone(), pullback.call(&wave(&output.shape()))?))
    };
    jit(both).backend(backend).call(&x.to_vec())
}

/// Bags of rows, for each of two tables.
fn bags(batch: usize) -> impl Strategy<Value = Vec<Vec<i64>>> {
    vec(vec(0..3_i64, 0..4), 2 * batch)
}

fn casts() -> impl Strategy<Value = Option<[Cast; 2]>> {
    let cast =
        (select(&[Format::E4M3, Format::E5M2]), any::<bool>()).prop_map(|(format, is_axiswise)| {
            match is_axiswise {
                true => Cast::Axiswise(format),
                false => Cast::Tensorwise(format),
            }
        });
    proptest::option::of([cast.clone(), cast])
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn aqlm_linear(
        route in select(&[Route::Gemv, Route::Gemm]),
        (grid, x) in [1..4_usize, 1..3, 1..3, 1..3, 1..4, 1..4].prop_flat_map(|[down, across, books, high, wide, rows]| {
            let shapes = vec![vec![rows, across * wide], vec![books, 4, high, wide], vec![down, 1, 1, 1], vec![down * high]];
            (Just([down, across, books]), samples(DType::F64, shapes))
        }),
    ) {
        let codes = wave(&grid).mul(100)?.to(DType::I8)?;
        to_second_order(&x, |x| aqlm::linear(&x[0], &codes, &x[1], &x[2], Some(&x[3]), route))?;
    }

    #[test]
    fn selections_and_segments(
        lengths in vec(0..4_i64, 1..4),
        longest in 0..4_i64,
        x in (1..4_usize, 2..4_usize).prop_flat_map(|(rows, width)| samples(DType::F64, vec![vec![rows, width], vec![4]])),
    ) {
        let total: i64 = lengths.iter().sum();
        let picks = [Tensor::arange(total)?.remainder(x[0].shape[0] as i64)?, vector(&[3_i32, 0, 3])];
        to_second_order(&x, |x| {
            let picked = sparse::group_index_select_dim0(x, &picks)?;
            let permuted = sparse::permute_pooled_embs(&picked[0], [1.into(), x[0].size(1)? - 1], &[1, 0])?;
            let packed = sparse::pack_segments(&permuted, &vector(&lengths), longest, 0.5)?;
            let batched = sparse::batch_index_select_dim0(&x[1], &vector(&[1_i64, 0]), [1, 1], [2, 1], [1, 2], true)?;
            Ok((sparse::unpack_segments(&packed.square()?, &vector(&lengths), total)?, picked, batched))
        })?;
    }

    #[test]
    fn embedding_bags(
        is_mean in any::<bool>(),
        (bags, x) in (1..4_usize).prop_flat_map(bags).prop_flat_map(|bags| {
            let shapes = vec![vec![3, 2], vec![4, 3], vec![bags.concat().len()]];
            (Just(bags), samples(DType::F64, shapes))
        }),
    ) {
        let offsets: Vec<_> = (0..=bags.len()).map(|bag| bags[..bag].concat().len() as i64).collect();
        to_second_order(&x, |x| {
            let options = if is_mean { BagOptions::default().mode(BagMode::Mean) } else { BagOptions::default().per_sample_weights(&x[2]) };
            sparse::table_batched_embedding_bag(&x[..2], &vector(&bags.concat()), &vector(&offsets), options)
        })?;
    }

    #[test]
    fn nested_attention(
        x in vec(0..4_usize, 1..4).prop_flat_map(|lengths| {
            samples(DType::F64, [3].into_iter().chain(lengths).map(|length| vec![length, 3]).collect())
        }),
    ) {
        to_second_order(&x, |x| {
            let input = Nested::new(&x[1..])?;
            let scores = input.linear(&x[0], None)?.gelu()?.matmul(&input.transpose(1, 2)?)?;
            scores.softmax(-1)?.matmul(&input)?.mul(&input)?.transpose(1, 2)?.to_padded(0)
        })?;
    }

    #[test]
    fn float8_linear(
        casts in [casts(), casts(), casts()],
        x in [1..20_usize, 1..20, 1..20].prop_flat_map(|[rows, inner, outer]| samples(DType::F32, vec![vec![rows, inner], vec![outer, inner], vec![outer]])),
    ) {
        let (x, options) = (tensors(&x)?, LinearOptions::default().output_gemm(casts[0]).grad_input_gemm(casts[1]).grad_weight_gemm(casts[2]));
        let layer = |x: &Vec<Tensor>| float8::linear_with(&x[0], &x[1], Some(&x[2]), options);
        let found = on(Backend::Checked, &x, layer)?;
        assert_close(&found, &values(&on(Backend::Interpreter, &x, layer)?), 1e-5);

        // A product with no casts is the plain one.
        let plain = on(Backend::Interpreter, &x, |x| x[0].linear(&x[1], Some(&x[2])))?;
        let pairs = cranegrad::tree::leaves(&found).into_iter().zip(cranegrad::tree::leaves(&plain));
        for ((found, plain), _) in pairs.zip(casts.into_iter().chain([None])).filter(|(_, casts)| casts.is_none()) {
            assert_close(&found, &values(&plain), 1e-5);
        }
    }

    #[test]
    fn fake_quantized_matmul(
        zero_point in -20..20,
        x in (broadcastable(0..=2, 1..=3), [1..9_usize, 1..9, 1..20]).prop_flat_map(|([left, right], [m, k, n])| {
            samples(DType::F32, vec![[left, vec![m, k]].concat(), [right, vec![k, n]].concat()])
        }),
    ) {
        // With powers of two, the float product of the fake-quantised operands is exact.
        let (x, grid, out) = (tensors(&x)?, Grid::new(1.0 / 64.0, zero_point), Grid::new(1.0 / 32.0, 3));
        let found = on(Backend::Checked, &x, |x| quantized::fake_matmul(&x[0], &grid, &x[1], &grid, &out, false, DType::I8))?;
        let fake = |x: &Tensor, grid| quantized::fake_quantize(x, grid, DType::I8);
        let want = on(Backend::Interpreter, &x, |x| fake(&fake(&x[0], &grid)?.matmul(&fake(&x[1], &grid)?)?, &out))?;
        assert_close(&found, &values(&want), 1e-5);
    }
}
