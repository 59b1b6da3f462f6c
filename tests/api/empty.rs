//! Operations on no elements. Their results stay on the tape, and their gradients are zeros.

use cranegrad::sparse::{self, BagOptions};
use cranegrad::{BagMode, DType, EmbeddingBagOptions, Result, Tensor, aqlm, float8, jit};

use crate::support::{Function, Unary, Way, values, vector, wave, with_gradients};

/// Asserts that `backward` reaches each of `args`, with a gradient that is `want` everywhere.
#[track_caller]
fn assert_reaches(function: Function, args: &[Tensor], want: &[f64]) -> Result<()> {
    let leaves = args.iter().map(Tensor::with_grad).collect::<Result<Vec<_>>>()?;
    function(&leaves)?.sum_all()?.backward()?;
    let by_tape = leaves.iter().map(|leaf| leaf.grad().expect("a gradient")).collect();
    for gradients in [by_tape, Way::Jit.run(function, args)?.1] {
        for ((gradient, arg), &want) in gradients.iter().zip(args).zip(want) {
            assert_eq!(gradient.shape(), arg.shape());
            assert_eq!(values(gradient), vec![want; arg.shape().iter().product()]);
        }
    }
    Ok(())
}

fn no_indices(shape: &[usize]) -> Tensor {
    Tensor::from_slice::<i64>(&[], shape).unwrap()
}

#[test]
fn no_indices_give_a_gradient_of_zeros() -> Result<()> {
    let (table, none) = ([wave(&[4, 3])], no_indices(&[0]));
    assert_reaches(&|x| x[0].index_select(0, &none), &table, &[0.0])?;
    assert_reaches(&|x| x[0].index_select(1, &none), &table, &[0.0])?;
    assert_reaches(&|x| x[0].gather(1, &no_indices(&[4, 0])), &table, &[0.0])?;
    assert_reaches(&|x| no_indices(&[2, 0]).embedding(&x[0], Some(1)), &table, &[0.0])?;
    assert_reaches(&|x| Ok(x[0].topk(0, 1, true)?.0), &table, &[0.0])?;
    for mode in [BagMode::Sum, BagMode::Mean, BagMode::Max] {
        let options = || EmbeddingBagOptions::default().mode(mode);
        let offsets = vector(&[0_i64, 0]);
        let ragged = |x: &[Tensor]| none.embedding_bag_with(&x[0], Some(&offsets), options());
        assert_reaches(&ragged, &table, &[0.0])?;
        let even = |x: &[Tensor]| no_indices(&[0, 2]).embedding_bag_with(&x[0], None, options());
        assert_reaches(&even, &table, &[0.0])?;
    }
    let both = [wave(&[4, 3]), wave(&[0, 3])];
    assert_reaches(&|x| x[0].index_add(0, &none, &x[1]), &both, &[1.0, 0.0])
}

#[test]
fn an_empty_index_of_any_shape_and_dtype_keeps_the_tape() -> Result<()> {
    let odd = wave(&[0, 5, 7]);
    assert_eq!(wave(&[4, 3]).gather(0, &odd)?.shape(), [0, 5, 7]);
    assert_reaches(&|x| x[0].gather(0, &odd), &[wave(&[4, 3])], &[0.0])?;
    assert_reaches(&|x| x[0].gather(0, &odd), &[vector(&[1.0]).squeeze(0)?], &[0.0])?;
    let both = [wave(&[4, 3]), wave(&[2])];
    assert_reaches(&|x| x[0].scatter_add(1, &odd, &x[1]), &both, &[1.0, 0.0])?;

    let dynamic = jit(|(x, odd): (&[Tensor], &Tensor)| {
        with_gradients(&|x| x[0].scatter_add(1, odd, &x[1].gather(0, odd)?), x)
    });
    let (output, gradients) = dynamic.call((&both[..], &odd.dynamic(0)?))?;
    assert_eq!(values(&output), values(&both[0]));
    assert_eq!(values(&gradients[1]), [0.0; 2]);
    Ok(())
}

#[test]
fn an_empty_batch_gives_the_weights_a_gradient_of_zeros() -> Result<()> {
    let heads: [Unary; 17] = [
        &|h| Ok(h.max(1, false)?.0),
        &|h| Ok(h.min(1, true)?.0),
        &|h| Ok(h.topk(2, 1, true)?.0),
        &|h| Ok(h.sort(0, true)?.0),
        &|h| h.amax(&[1], false),
        &|h| h.prod(0, false),
        &|h| h.cumsum(0)?.roll(&[1], &[0])?.repeat([2, 1]),
        &|h| h.std(&[1], 1.0, false),
        &|h| h.softmax(0)?.logsumexp(&[1], false),
        &|h| h.cross_entropy(&no_indices(&[0])),
        &|h| h.layer_norm([4], None, None, 1e-5)?.rms_norm([4], None, 1e-5),
        &|h| h.batch_norm(None, None, None, None, true)?.group_norm(2, None, None, 1e-5),
        &|h| h.reshape([0, 1, 2, 2])?.max_pool2d(&[2]),
        &|h| h.reshape([0, 1, 2, 2])?.avg_pool2d(&[2]),
        &|h| h.reshape([0, 1, 4])?.conv1d(&wave(&[2, 1, 3]), None),
        &|h| wave(&[2, 4]).scaled_dot_product_attention(h, h),
        &|h| Tensor::cat([wave(&[2, 3]), h.flatten(0, 1)?], 1),
    ];
    for (number, head) in heads.into_iter().enumerate() {
        eprintln!("head {number}");
        assert_reaches(&|w| head(&wave(&[0, 3]).matmul(&w[0])?), &[wave(&[3, 4])], &[0.0])?;
    }
    assert_reaches(&|x| Tensor::cat(x, 3), &[wave(&[0]), wave(&[0])], &[0.0; 2])
}

#[test]
fn the_operator_families_keep_the_tape_too() -> Result<()> {
    let (table, none, rows) = ([wave(&[4, 2])], no_indices(&[0]), wave(&[0, 2]));
    assert_reaches(&|w| float8::linear(&rows, &w[0], None), &table, &[0.0])?;
    let group = |x: &[Tensor]| sparse::group_index_select_dim0(x, std::slice::from_ref(&none));
    assert_reaches(&|x| Ok(group(x)?.remove(0)), &table, &[0.0])?;
    let no_tables =
        |x: &[Tensor]| sparse::batch_index_select_dim0(&x[0], &none, [0; 0], [0; 0], [0; 0], false);
    assert_reaches(&no_tables, &[wave(&[0])], &[0.0])?;
    for offsets in [vector(&[0_i64]), vector(&[0_i64, 0])] {
        let pool = |x: &[Tensor]| {
            sparse::table_batched_embedding_bag(x, &none, &offsets, BagOptions::default())
        };
        assert_reaches(&pool, &table, &[0.0])?;
    }
    let lengths = vector(&[0_i64, 0]);
    let round_trip = |w: &[Tensor]| {
        let packed = sparse::pack_segments(&wave(&[0, 4]).matmul(&w[0])?, &lengths, 3, 0)?;
        sparse::unpack_segments(&packed, &lengths, 0)
    };
    assert_reaches(&round_trip, &table, &[0.0])?;
    let codes = Tensor::zeros([3, 1, 1], DType::I8)?;
    let weights = [wave(&[1, 4, 1, 2]), wave(&[3, 1, 1, 1])];
    assert_reaches(
        &|w| aqlm::linear(&rows, &codes, &w[0], &w[1], None, aqlm::Route::Auto),
        &weights,
        &[0.0; 2],
    )
}

#[test]
fn a_result_that_is_flat_in_its_operand_is_on_the_tape() -> Result<()> {
    let x = [vector(&[-2.0_f32, 0.0, f32::INFINITY, f32::NAN])];
    assert_eq!(values(&x[0].sign()?), [-1.0, 0.0, 1.0, 0.0]);
    assert_reaches(&|x| x[0].pow(0), &x, &[0.0])?;
    assert_reaches(&|x| x[0].floor_divide(2), &x, &[0.0])?;
    assert_reaches(&|x| x[0].sign(), &x, &[0.0])
}
