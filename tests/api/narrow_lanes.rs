//! Loops over bytes and halves, on every value, with a ragged end.

use cranegrad::{Backend, DType, Result, Tensor, jit};

use crate::support::values;

#[test]
fn arithmetic_on_every_pair_of_bytes_is_the_interpreters() -> Result<()> {
    type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let functions: [Binary; 6] = [
        |a, b| a.add(b)?.sub(3),
        |a, b| a.mul(b),
        |a, b| a.maximum(b)?.bitwise_xor(a.minimum(b)?),
        |a, b| a.lt(b)?.logical_and(a.ne(7)?),
        |a, b| a.r#where(&a.ge(b)?, b.neg()?),
        |a, b| a.abs()?.bitwise_and(b),
    ];
    let count = Tensor::arange(256 * 256 + 37)?;
    for dtype in [DType::U8, DType::I8] {
        let (a, b) = (count.to(dtype)?, count.floor_divide(256)?.to(dtype)?);
        for (number, function) in functions.into_iter().enumerate() {
            let run = |backend| {
                jit(|(a, b): (&Tensor, &Tensor)| function(a, b)).backend(backend).call((&a, &b))
            };
            let (got, want) = (run(Backend::Compiled)?, run(Backend::Interpreter)?);
            assert!(values(&got) == values(&want), "function {number} of {dtype}");
        }
    }
    Ok(())
}

#[test]
fn f16_rounds_as_the_interpreter_does_from_subnormals_to_overflow() -> Result<()> {
    let powers = (-27..17).map(|exponent| 2_f32.powi(exponent));
    // Every other one is a tie.
    let steps = |power: f32| (0..2048).map(move |step| power * (1.0 + step as f32 / 2048.0));
    let data: Vec<_> = powers.flat_map(steps).chain([-0.0, f32::NEG_INFINITY, f32::NAN]).collect();
    let x = Tensor::from_slice(&data, [data.len()])?;
    let run = |backend| {
        let both = |x: &Tensor| Ok((x.to(DType::F16)?, x.to(DType::F16)?.mul(-3)?));
        jit(both).backend(backend).call(&x).map(|results| format!("{:?}", values(&results)))
    };
    assert!(run(Backend::Compiled)? == run(Backend::Interpreter)?);
    Ok(())
}
