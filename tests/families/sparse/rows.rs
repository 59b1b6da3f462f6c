//! Selecting, permuting, packing and unpacking rows.

use cranegrad::sparse::*;
use cranegrad::{DType, ErrorKind, Result, Tensor, counters, grad, jit, tree};

use crate::support::{Way, assert_every_way, assert_fails, matrix, values, vector, wave};

/// Weighs each element by its position, so that a gradient shows where it came from.
fn weighed(x: Tensor) -> Result<Tensor> {
    x.mul(Tensor::arange(x.numel())?.add(1)?.reshape(x.sizes())?)
}

#[test]
fn a_group_adds_up_repeated_indices() {
    let indices = [vector(&[1_i64, 1, 0]), vector(&[2_i32])];
    let joined = |members: &[Tensor]| {
        let picked = group_index_select_dim0(members, &indices)?;
        Tensor::cat([&picked[0].select(1, 0)?, &picked[1]], 0)
    };
    let want = [4, 4, 1, 9, 1, 0, 0, 2, 0, 0, 0, 0, 1].map(f64::from);
    assert_every_way(&joined, &[matrix(), vector(&[7.0, 8.0, 9.0])], &want);
}

#[test]
fn a_batch_lists_its_selections_or_interleaves_them() {
    let (input, indices) = (vector(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), vector(&[1_i64, 0, 1, 1]));
    for (interleave, want) in [
        (false, [3, 4, 1, 2, 6, 6, 1, 1, 1, 1, 0, 2]),
        (true, [3, 4, 6, 1, 2, 6, 1, 1, 1, 1, 0, 2]),
    ] {
        let select = |x: &[Tensor]| {
            batch_index_select_dim0(&x[0], &indices, [2, 2], [2, 2], [2, 1], interleave)
        };
        assert_every_way(&select, std::slice::from_ref(&input), &want.map(f64::from));
    }
}

#[test]
fn a_permutation_is_undone_in_backward() {
    let permuted = |x: &[Tensor]| weighed(permute_pooled_embs(&x[0], [1, 0, 2], &[2, 0, 1])?);
    assert_every_way(
        &permuted,
        &[matrix()],
        &[2, 6, 3, 20, 30, 24, 3, 1, 2, 6, 4, 5].map(f64::from),
    );
}

#[test]
fn rows_that_packing_cuts_get_no_gradient() {
    let lengths = vector(&[3_i32, 0, 1]);
    let packed = |x: &[Tensor]| weighed(pack_segments(&x[0], &lengths, 2, -1)?);
    let want = [1, 4, -3, -4, 20, -6, 1, 2, 0, 5].map(f64::from);
    assert_every_way(&packed, &[vector(&[1.0, 2.0, 3.0, 4.0])], &want);

    let lengths = vector(&[4_i64, 1]);
    let unpacked = |x: &[Tensor]| weighed(unpack_segments(&x[0], &lengths, 5)?);
    assert_every_way(&unpacked, &[matrix()], &[1, 4, 9, 0, 20, 1, 2, 3, 5, 0, 0].map(f64::from));
}

#[test]
fn packing_has_second_derivatives() -> Result<()> {
    let lengths = vector(&[2_i64, 1]);
    let cubes = |x: &Tensor| pack_segments(x, &lengths, 1, 0)?.pow(3)?.sum_all();
    let curvature = grad(&vector(&[1.0, 2.0, 3.0]), |x| grad(x, cubes)?.sum_all())?;
    assert_eq!(values(&curvature), [6.0, 0.0, 18.0]);
    Ok(())
}

#[test]
fn bad_data_is_refused_in_every_way() {
    let rows = [vector(&[1.0, 2.0, 3.0])];
    for way in Way::ALL {
        let pack = |lengths: &[i64]| {
            let lengths = vector(lengths);
            way.run(&|x| pack_segments(&x[0], &lengths, 2, 0), &rows)
        };
        assert_fails(pack(&[4, -1]), ErrorKind::Argument, "pack_segments: a length is negative");
        assert_fails(pack(&[1, 1]), ErrorKind::Argument, "do not add up");
        assert_fails(pack(&[i64::MAX, i64::MAX, 5]), ErrorKind::Argument, "do not add up");
        assert_fails(pack(&[]), ErrorKind::Shape, "do not add up");

        let indices = [vector(&[-1_i64])];
        let select = way.run(&|x| Ok(group_index_select_dim0(x, &indices)?.remove(0)), &rows);
        assert_fails(select, ErrorKind::Index, "group_index_select_dim0: index -1");

        let no_columns = [wave(&[3, 0])];
        let select = way.run(&|x| Ok(group_index_select_dim0(x, &indices)?.remove(0)), &no_columns);
        assert_fails(select, ErrorKind::Argument, "an index is out of range");
        let pack = way.run(&|x| pack_segments(&x[0], &vector(&[4_i64, -1]), 2, 0), &no_columns);
        assert_fails(pack, ErrorKind::Argument, "a length is negative");
    }
}

#[test]
fn bad_operands_are_refused_at_the_call() -> Result<()> {
    let (x, one) = (matrix(), vector(&[0_i64]));
    assert_fails(permute_pooled_embs(&x, [1, 2], &[1, 1]), ErrorKind::Argument, "no permutation");
    assert_fails(
        permute_pooled_embs(&x, [1, 1], &[1, 0]),
        ErrorKind::Shape,
        "permute_pooled_embs(",
    );
    assert_fails(unpack_segments(&x, &one, 0), ErrorKind::Shape, "one length");
    assert_fails(pack_segments(&x, &one.to(DType::U8)?, 1, 0), ErrorKind::DType, "i32 or i64");
    let mixed = group_index_select_dim0(&[x.to(DType::F32)?, x], &[one.clone(), one.clone()]);
    assert_fails(mixed, ErrorKind::DType, "dtypes differ");
    let short = batch_index_select_dim0(&vector(&[1.0]), &one, [1], [2], [1], false);
    assert_fails(short, ErrorKind::Shape, "batch_index_select_dim0(");
    Ok(())
}

/// Backward saves each member's shape as single sizes, so none of them is part of a key.
#[test]
fn a_groups_sizes_change_without_compiling() -> Result<()> {
    fn loss(members: &[Tensor], indices: &[Tensor]) -> Result<Tensor> {
        let picked = group_index_select_dim0(members, indices)?;
        picked.iter().try_fold(Tensor::from(0.0), |sum, x| sum.add(x.sum_all()?))
    }
    let compiled = jit(|(members, indices): (&Vec<Tensor>, &Vec<Tensor>)| {
        grad(members, |members| loss(members, indices))
    });
    for is_by_tape in [false, true] {
        let mut warm = 0;
        for step in 0..50 {
            let size = |salt: usize| 2 + (step * (2 * salt + 1) + salt) % 23;
            let members =
                vec![wave(&[size(0), size(1)]), wave(&[size(2)]), wave(&[size(3), 2, size(4)])];
            let indices: Vec<_> = (5..8).map(|salt| vector(&vec![1_i64; size(salt)])).collect();
            let gradients = if is_by_tape {
                let members = tree::map(&members, Tensor::with_grad)?;
                loss(&members, &indices)?.backward()?;
                members.iter().filter_map(Tensor::take_grad).collect()
            } else {
                compiled.call((&members, &indices))?
            };
            let mut want = vec![0.0_f32; size(2)];
            want[1] = size(6) as f32;
            assert_eq!(gradients[1].to_vec::<f32>()?, want);
            if step == 2 {
                warm = counters().compiles;
            }
        }
        assert_eq!(counters().compiles, warm, "{:#?}", cranegrad::take_recompiles());
    }
    Ok(())
}
