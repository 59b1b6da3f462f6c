//! Random numbers: their distributions, and the bits that must not change.

use std::collections::HashSet;

use cranegrad::{
    Backend, DType, ErrorKind, Generator, Result, Tensor, checkpoint, grad, jacobian, jit, scan,
    tree, vmap,
};

use crate::support::{Way, assert_fails, values, vector};

fn moment(xs: &[f64], power: i32) -> f64 {
    xs.iter().map(|x| x.powi(power)).sum::<f64>() / xs.len() as f64
}

#[test]
fn draws_have_the_moments_of_their_distributions() -> Result<()> {
    let random = Generator::new(1)?;
    for dtype in [DType::F64, DType::F32, DType::BF16] {
        let uniform = values(&random.uniform([100_000], dtype)?);
        assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
        assert!(
            (moment(&uniform, 1) - 0.5).abs() < 0.007
                && (moment(&uniform, 2) - 1.0 / 3.0).abs() < 0.007
        );
        let normal = values(&random.normal([100_000], dtype)?);
        let errors =
            [moment(&normal, 1), moment(&normal, 2) - 1.0, (moment(&normal, 4) - 3.0) / 10.0];
        assert!(errors.iter().all(|error| error.abs() < 0.02), "{dtype}: {errors:?}");
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_bits_compiled_interpreted_and_on_any_threads() -> Result<()> {
    let draw = |random: &Generator| random.uniform([301, 401], DType::F32);
    let twice = |call: &(dyn Fn(&Generator) -> Result<Tensor> + Sync)| {
        let random = Generator::new(u64::MAX).unwrap();
        [(); 2].map(|()| values(&call(&random).unwrap()))
    };
    let (want, compiled) = (twice(&draw), jit(draw));
    assert!(
        want[0] != want[1]
            && twice(&|random| jit(draw).backend(Backend::Interpreter).call(random)) == want
    );
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(pool.install(|| twice(&|random| compiled.call(random))) == want);
    }
    assert_eq!(compiled.compiles(), 1);
    assert!(twice(&|random| draw(&random.split()?))[0] != want[0]);
    Ok(())
}

#[test]
fn backward_drops_what_forward_dropped() -> Result<()> {
    let random = Generator::new(2)?;
    let x = [vector(&[1.0; 2000])];
    for (way, is_checkpointed) in Way::ALL.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let drop = |x: &Tensor| x.dropout(0.75, &random);
        let (y, gradients) = way
            .run(&|x| if is_checkpointed { checkpoint(|| drop(&x[0])) } else { drop(&x[0]) }, &x)?;
        let y = values(&y);
        assert!(y == values(&gradients) && y.iter().all(|y| [0.0, 4.0].contains(y)), "{way:?}");
        assert!((moment(&y, 1) - 1.0).abs() < 0.2);
    }
    assert_eq!(values(&x[0].dropout(1, &random)?), [0.0; 2000]);
    assert_fails(
        x[0].dropout(1.5, &random),
        ErrorKind::Argument,
        "dropout(f64[2000], f64[]): the probability",
    );
    Ok(())
}

#[test]
fn a_draw_fuses_with_what_uses_it() -> Result<()> {
    let function = jit(|(x, random): (&Tensor, &Generator)| x.tanh()?.dropout(0.5, random)?.add(x));
    let report = function.inspect((&Tensor::ones([512, 512], DType::F32)?, &Generator::new(3)?))?;
    assert!(report.planned_bytes < 1024, "{report}");
    Ok(())
}

/// Asserts that no two rows of 64 elements are equal.
#[track_caller]
fn assert_rows_differ(draws: &Tensor, rows: usize) {
    let all = values(draws);
    let bits = |row: &[f64]| row.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
    let distinct: HashSet<_> = all.chunks(64).map(bits).collect();
    assert_eq!((all.len(), distinct.len()), (64 * rows, rows));
}

#[test]
fn each_example_gets_its_own_draws() -> Result<()> {
    type Draw = fn(&Tensor, &Generator) -> Result<Tensor>;
    let cases: [(Draw, usize); 8] = [
        (|x, random| x.dropout(0.5, random), 1),
        (|_, random| random.uniform([64], DType::F32), 1),
        (|_, random| random.normal([64], DType::F64), 1),
        (|x, random| x.dropout(0.5, &random.split()?), 1),
        (|x, random| grad(x, |x| checkpoint(|| x.dropout(0.5, random))?.sum_all()), 1),
        (|x, random| vmap(&Tensor::arange(3)?, |_| x.dropout(0.5, random)), 3),
        (
            |x, random| {
                Ok(scan(x, &Tensor::arange(2)?, |x, _| Ok((x.clone(), x.dropout(0.5, random)?)))?.1)
            },
            2,
        ),
        (|x, random| Tensor::cat([x.dropout(0.5, random)?, x.dropout(0.5, random)?], 0), 2),
    ];
    for (draw, rows) in cases {
        let mapped = |(xs, random): (&Tensor, &Generator)| vmap(xs, |x| draw(x, random));
        let (compiled, random, twin) = (jit(mapped), Generator::new(4)?, Generator::new(4)?);
        let mut all = Vec::new();
        for batch in [3, 2] {
            let xs = Tensor::ones([batch, 64], DType::F64)?;
            let draws = compiled.call((&xs.dynamic(0)?, &random))?;
            assert_eq!(values(&draws), values(&mapped((&xs, &twin))?));
            all.push(draws);
        }
        assert_rows_differ(&Tensor::cat(all, 0)?, 5 * rows);
        assert_eq!(compiled.compiles(), 1);
        let empty = Tensor::ones([0, 64], DType::F64)?.dynamic(0)?;
        assert_rows_differ(&compiled.call((&empty, &random))?, 0);
    }
    let (random, steps) = (Generator::new(4)?, Tensor::arange(2)?);
    let noise = |(): &(), _: &Tensor| Ok(((), vmap(&steps, |_| random.uniform([64], DType::F32))?));
    assert_rows_differ(&scan(&(), &steps, noise)?.1, 4);
    Ok(())
}

#[test]
fn an_example_s_own_generator_draws_as_it_would_in_a_loop() -> Result<()> {
    let draw = |random: &Generator| random.uniform([4], DType::F32);
    let fixed = vmap(&Tensor::arange(2)?, |_| draw(&Generator::new(7)?))?;
    assert_eq!(values(&fixed), values(&draw(&Generator::new(7)?)?).repeat(2));

    let random = Generator::new(7)?;
    let batch = vmap(&Tensor::arange(2)?, |_| random.split())?;
    let own = |example: i64| draw(&tree::map(&batch, |leaf| leaf.select(0, example)?.copied())?);
    let want = values(&[own(0)?, own(1)?]);
    assert!(want[..4] != want[4..] && values(&vmap(&batch, draw)?) == want);
    Ok(())
}

#[test]
fn every_backward_sees_the_masks_of_a_mapped_forward() -> Result<()> {
    let random = Generator::new(8)?;
    let drop = |x: &Tensor| checkpoint(|| x.dropout(0.5, &random));
    for way in Way::ALL {
        let (y, gradients) =
            way.run(&|x| vmap(&x[0], drop), &[Tensor::ones([3, 64], DType::F64)?])?;
        assert_rows_differ(&y, 3);
        assert_eq!(values(&y), values(&gradients), "{way:?}");
    }

    // Two copies of one output have the same derivatives only if they share a mask.
    let twice = |x: &Tensor| drop(x)?.repeat([2]);
    let slopes = values(&jacobian(&vector(&[1.0; 32]), twice)?);
    assert!(slopes[..1024] == slopes[1024..] && slopes.contains(&2.0));
    Ok(())
}

#[test]
fn draws_have_their_distributions() -> Result<()> {
    let (random, count) = (Generator::new(11)?, 20_000);
    let shares =
        |draws: Tensor| Ok::<_, cranegrad::Error>(values(&draws.bincount(None, 0)?.div(count)?));
    assert!(crate::support::all_close(
        &shares(random.randint(-1, 2, [count])?.add(1)?)?,
        &[1.0 / 3.0; 3],
        0.015
    ));
    assert!(crate::support::all_close(
        &shares(random.bernoulli(&Tensor::full([count], 0.2, DType::F32)?)?.to(DType::I64)?)?,
        &[0.8, 0.2],
        0.015
    ));
    let (weights, want) = (vector(&[1.0_f32, 0.0, 3.0]), [0.25, 0.0, 0.75]);
    assert!(crate::support::all_close(
        &shares(random.multinomial(&weights, count, true)?)?,
        &want,
        0.015
    ));
    let pairs = random.multinomial(&weights.expand([count, 3])?, 2, false)?;
    assert!(crate::support::all_close(&shares(pairs.select(1, 0)?)?, &want, 0.015));
    assert!(values(&pairs.sum(&[1], false)?).iter().all(|&sum| sum == 2.0));
    assert_fails(random.multinomial(&weights, 3, false), ErrorKind::Argument, "too few");

    let order = random.randperm(50)?;
    assert_ne!(values(&order), values(&Tensor::arange(50)?));
    assert_eq!(values(&order.sort(0, false)?.0), values(&Tensor::arange(50)?));
    Ok(())
}
