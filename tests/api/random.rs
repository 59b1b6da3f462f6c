//! Random numbers: their distributions, and the bits that must not change.

use cranegrad::{Backend, DType, ErrorKind, Generator, Result, Tensor, checkpoint, jit};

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
