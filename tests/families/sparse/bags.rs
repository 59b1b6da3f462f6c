//! The table-batched embedding bag.

use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag as embed};
use cranegrad::{
    BagMode, DType, ErrorKind, Result, Tensor, counters, eval, grad, jit, jvp, tree, vmap,
};

use crate::support::{
    Way, assert_close, assert_every_way, assert_fails, matrix, values, vector, wave,
};

/// [`matrix`], and a table of one column.
fn tables() -> Vec<Tensor> {
    vec![matrix(), Tensor::from_slice(&[10.0, 20.0, 30.0], [3, 1]).unwrap()]
}

/// The bags `[1, 1]` and `[]` of the first table, and `[2]` and `[0, 2]` of the second.
fn pooled(tables: &[Tensor], options: BagOptions) -> Result<Tensor> {
    embed(tables, &vector(&[1_i32, 1, 2, 0, 2]), &vector(&[0_i64, 2, 2, 3, 5]), options)
}

fn sgd(learning_rate: impl Into<Tensor>) -> BagOptions {
    BagOptions::default().optimizer(Optimizer::Sgd).learning_rate(learning_rate)
}

#[test]
fn sums_and_means_have_ordinary_gradients() {
    let want = [8, 10, 12, 30, 0, 0, 0, 40, 0, 0, 0, 2, 2, 2, 1, 0, 2].map(f64::from);
    assert_every_way(&|tables| pooled(tables, BagOptions::default()), &tables(), &want);
    let want = [4., 5., 6., 30., 0., 0., 0., 20., 0., 0., 0., 1., 1., 1., 0.5, 0., 1.5];
    assert_every_way(
        &|tables| pooled(tables, BagOptions::default().mode(BagMode::Mean)),
        &tables(),
        &want,
    );
}

#[test]
fn sgd_updates_the_rows_after_the_weights_gradient_has_read_them() -> Result<()> {
    for way in Way::ALL {
        let args = [tables(), vec![vector(&[1.0, 2.0, 1.0, -1.0, 1.0])]].concat();
        let (_, gradients) =
            way.run(&|x| pooled(&x[..2], sgd(0.5).per_sample_weights(&x[2])), &args)?;
        assert_eq!(
            values(&gradients),
            [&[0.0; 9][..], &[15.0, 15.0, 30.0, 10.0, 30.0]].concat(),
            "{way:?}"
        );
        assert_eq!(values(&args)[..9], [1.0, 2.0, 3.0, 2.5, 3.5, 4.5, 10.5, 20.0, 29.0], "{way:?}");
    }
    Ok(())
}

#[test]
fn adagrad_squares_a_rows_whole_gradient_and_leaves_other_rows() -> Result<()> {
    for way in Way::ALL {
        let state = [vector(&[0.0, 12.0]).frozen(true), vector(&[3.0_f32, 0.0, 0.0]).frozen(true)];
        let args = [tables(), state.into()].concat();
        let adagrad = |x: &[Tensor]| {
            pooled(&x[..2], sgd(1).optimizer(Optimizer::RowwiseAdagrad).eps(0).state(&x[2..]))
        };
        way.run(&adagrad, &args)?;
        let want = [1., 2., 3., 3.5, 4.5, 5.5, 9.5, 20., 29., 0., 16., 4., 0., 4.];
        assert_eq!(values(&args), want, "{way:?}");
    }
    Ok(())
}

#[test]
fn a_table_that_is_given_twice_gets_both_updates() -> Result<()> {
    for way in Way::ALL {
        let args = [tables().remove(1)];
        way.run(&|x| pooled(&[x[0].clone(), x[0].clone()], sgd(1)), &args)?;
        assert_eq!(values(&args), [9.0, 18.0, 28.0], "{way:?}");
    }
    Ok(())
}

/// Two tables, with enough indices for several tasks and for the radix sort.
fn large_batch(dtype: DType) -> Result<[Tensor; 7]> {
    let (rows, bags) = ([5000, 70], 300);
    let offsets: Vec<i64> =
        (0..=2 * bags).map(|bag| 20 * bag + bag * (2 * bags - bag) % 19).collect();
    let index = |n: i64| n * n % rows[usize::from(n >= offsets[bags as usize])];
    let indices: Vec<_> = (0..40 * bags).map(index).collect();
    Ok([
        wave(&[rows[0] as usize, 37]).to(dtype)?,
        wave(&[3, rows[1] as usize]).to(dtype)?.transpose(0, 1)?,
        wave(&[indices.len()]).to(dtype)?,
        wave(&[rows[0] as usize]).abs()?.frozen(true),
        wave(&[rows[1] as usize]).abs()?.frozen(true),
        vector(&indices),
        vector(&offsets),
    ])
}

#[test]
fn the_kernels_agree_with_the_traceable_route() -> Result<()> {
    for (dtype, tolerance) in
        [(DType::F64, 1e-6), (DType::F32, 1e-4), (DType::F16, 2e-3), (DType::BF16, 2e-2)]
    {
        for optimizer in [None, Some(Optimizer::Sgd), Some(Optimizer::RowwiseAdagrad)] {
            let step = |x: &[Tensor; 7]| {
                let params = [x[0].clone(), x[1].clone(), x[2].clone()];
                cranegrad::value_and_grad_with_aux(&params, |params| {
                    let options = sgd(0.1)
                        .optimizer(optimizer)
                        .per_sample_weights(&params[2])
                        .state(&x[3..5]);
                    let pooled = embed(&params[..2], &x[5], &x[6], options)?;
                    Ok((
                        pooled
                            .to(DType::F64)?
                            .mul(wave(&[300, 40]))?
                            .mean(&[0], false)?
                            .sum_all()?
                            .mul(300)?,
                        pooled,
                    ))
                })
            };
            let (ours, theirs) = (large_batch(dtype)?, large_batch(dtype)?);
            let ((_, got), gradients) = jit(step).call(&ours)?;
            let ((_, want), true_gradients) = jit(step).strict().call(&theirs)?;
            assert_close(
                &(got, gradients, ours),
                &values(&(want, true_gradients, theirs)),
                tolerance,
            );
        }
    }
    Ok(())
}

#[test]
fn transforms_nest_around_the_kernels() -> Result<()> {
    let args = [tables(), vec![vector(&[1.0, 2.0, 1.0, -1.0, 0.5])]].concat();
    let transformed = |args: &Vec<Tensor>| {
        let loss = |x: &Vec<Tensor>| {
            pooled(&x[..2], BagOptions::default().per_sample_weights(&x[2]))?.pow(3)?.sum_all()
        };
        let steepness = |x: &Vec<Tensor>| {
            grad(x, loss)?
                .iter()
                .try_fold(Tensor::from(0.0), |sum, g| sum.add(g.square()?.sum_all()?))
        };
        let batch = tree::map(args, |x| Tensor::stack([x, &x.neg()?], 0))?;
        Ok((grad(args, steepness)?, jvp(args, args, loss)?, vmap(&batch, loss)?))
    };
    let want = values(&jit(transformed).strict().call(&args)?);
    assert_close(&jit(transformed).call(&args)?, &want, 1e-12);
    Ok(())
}

#[test]
fn tables_and_batches_may_be_empty() -> Result<()> {
    let (none, empty) = (vector::<i64>(&[]), Tensor::zeros([0, 2], DType::F64)?);
    for way in Way::ALL {
        let args = [matrix(), empty.clone()];
        let (output, _) =
            way.run(&|x| embed(x, &vector(&[1_i64]), &vector(&[0_i64, 1, 1]), sgd(1)), &args)?;
        assert_eq!(
            values(&(output, args.clone())),
            [4, 5, 6, 0, 0, 1, 2, 3, 3, 4, 5].map(f64::from)
        );
        let (output, _) = way.run(&|x| embed(x, &none, &vector(&[0_i64]), sgd(1)), &args)?;
        assert_eq!(output.shape(), [0, 5]);
        let stray =
            way.run(&|x| embed(x, &vector(&[0_i64]), &vector(&[0_i64, 0, 1]), sgd(1)), &args);
        assert!(stray.is_err(), "{way:?}");
    }
    Ok(())
}

#[test]
fn bad_data_is_refused_and_updates_nothing() {
    for way in Way::ALL {
        let args = tables();
        let run = |indices: &[i64], offsets: &[i64]| {
            way.run(&|x| embed(x, &vector(indices), &vector(offsets), sgd(1)), &args)
        };
        assert_fails(run(&[2, 2], &[0, 1, 2]), ErrorKind::Index, "index 2 is out of range");
        assert_fails(run(&[1, -1], &[0, 1, 2]), ErrorKind::Index, "table_batched_embedding_bag");
        assert_fails(run(&[1, 1], &[0, 3, 2]), ErrorKind::Argument, "must not decrease");
        assert_fails(run(&[1, 1], &[1, 1, 2]), ErrorKind::Argument, "from 0 to the number");
        assert_fails(run(&[1, 1], &[0, 1, 1]), ErrorKind::Argument, "from 0 to the number");
        assert_fails(run(&[1, 1], &[0, 2]), ErrorKind::Shape, "a multiple of the 2 tables");
        assert_fails(run(&[], &[]), ErrorKind::Shape, "a multiple of the 2 tables");
        assert_eq!(values(&args), values(&tables()));
    }
}

#[test]
fn bad_options_are_refused_at_the_call() {
    let refused = |options, kind, words| assert_fails(pooled(&tables(), options), kind, words);
    let (plain, adagrad) = (BagOptions::default, || sgd(1).optimizer(Optimizer::RowwiseAdagrad));
    refused(plain().mode(BagMode::Max), ErrorKind::Argument, "sum or mean");
    refused(
        plain().mode(BagMode::Mean).per_sample_weights(&vector(&[1.0; 5])),
        ErrorKind::Argument,
        "only a sum",
    );
    refused(plain().per_sample_weights(&vector(&[1.0; 4])), ErrorKind::Shape, "each index");
    refused(plain().optimizer(Optimizer::Sgd), ErrorKind::Argument, "learning rate");
    refused(sgd(vector(&[1.0])), ErrorKind::Shape, "rank 0");
    refused(adagrad(), ErrorKind::Argument, "a state for each table");
    refused(adagrad().state([vector(&[0.0; 2]), vector(&[0.0; 2])]), ErrorKind::Shape, "each row");
    assert_fails(pooled(&[], plain()), ErrorKind::Argument, "there must be a table");
    assert_fails(pooled(&[matrix(), wave(&[3, 1])], plain()), ErrorKind::DType, "differ");
}

/// The learning rate, the batch and the number of indices change, and a step costs far less than a table.
#[test]
fn a_step_compiles_nothing_and_copies_no_table() -> Result<()> {
    const ROWS: usize = 100_000;
    type Step<'a> = (&'a Vec<Tensor>, &'a Vec<Tensor>, &'a [Tensor; 2], &'a Tensor);
    fn loss((tables, state, [indices, offsets], rate): Step) -> Result<Tensor> {
        embed(
            tables,
            indices,
            offsets,
            sgd(rate).optimizer(Optimizer::RowwiseAdagrad).eps(0).state(state),
        )?
        .sum_all()
    }
    let compiled = jit(|(tables, state, bags, rate): Step| {
        Ok(cranegrad::value_and_grad(tables, |tables| loss((tables, state, bags, rate)))?.0)
    });
    for is_by_tape in [false, true] {
        let zeros = |shape: &[usize]| {
            (0..2).map(|_| Tensor::zeros(shape, DType::F32)).collect::<Result<Vec<_>>>()
        };
        let (mut tables, state) = (zeros(&[ROWS, 4])?, zeros(&[ROWS])?);
        if is_by_tape {
            tables = tree::map(&tables, Tensor::with_grad)?;
        }
        eval(&(tables.clone(), state.clone()))?;
        let (mut warm, mut losses) = (counters(), Vec::new());
        for step in 1..=50_i64 {
            let (batch, bag) = (2 + step % 7, 3 + step % 4);
            let offsets: Vec<_> = (0..=2 * batch).map(|n| n * bag).collect();
            let bags = [vector(&vec![step; (2 * batch * bag) as usize]), vector(&offsets)];
            if is_by_tape {
                let loss = loss((&tables, &state, &bags, &(step as f64).into()))?;
                loss.item::<f32>().and_then(|_| loss.backward())?;
                losses.push(loss);
            } else {
                compiled.call((&tables, &state, &bags, step as f64))?;
            }
            if step == 3 {
                warm = counters();
            }
        }
        assert_eq!(counters().compiles, warm.compiles, "{:#?}", cranegrad::take_recompiles());
        let allocated = counters().allocated_bytes - warm.allocated_bytes;
        assert!(allocated < (ROWS * 4) as u64, "{allocated} bytes; by tape: {is_by_tape}");
        let want: Vec<_> =
            (0..52).map(|row| if row <= 50 { -f64::from(row) } else { 0.0 }).collect();
        assert_close(&tables[1].narrow(0, 0, 52)?.select(1, 3)?, &want, 1e-6);
    }
    Ok(())
}

#[test]
fn a_table_that_is_used_twice_or_in_a_checkpoint_is_not_copied() -> Result<()> {
    const ROWS: usize = 100_000;
    let table = vector(&vec![0.0_f32; ROWS]).unsqueeze(1)?.copied()?.with_grad()?;
    let once =
        || embed(std::slice::from_ref(&table), &vector(&[1_i64]), &vector(&[0_i64, 1]), sgd(1));
    let mut warm = 0;
    for step in 0..3 {
        once()?.add(once()?)?.backward()?;
        cranegrad::checkpoint(once)?.backward()?;
        warm = if step == 0 { counters().allocated_bytes } else { warm };
    }
    assert!(
        counters().allocated_bytes - warm < ROWS as u64,
        "{}",
        counters().allocated_bytes - warm
    );
    assert_eq!(table.as_slice::<f32>()?[..3], [0.0, -9.0, 0.0]);
    Ok(())
}
