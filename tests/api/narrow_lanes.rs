//! Loops over bytes, halves and `i64`s, on telling values, with a ragged end.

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

#[test]
fn an_i64_rounds_once_to_either_float() -> Result<()> {
    // Around each tie, where rounding by way of a shorter number would go the other way.
    let near_ties = |top: u32| {
        let ties = [24, 53].map(|digits| (1_i64 << top) + (1 << top >> digits));
        ties.into_iter().flat_map(|tie| [-2049, -1, 0, 1, 2048].map(|off| tie.saturating_add(off)))
    };
    let positive = (0..63).flat_map(near_ties).chain([i64::MAX]);
    let data: Vec<_> = positive.flat_map(|x| [x, -x]).chain([i64::MIN]).collect();
    let x = Tensor::from_slice(&data, [data.len()])?;
    assert_eq!(x.to(DType::F32)?.to_vec::<f32>()?, Vec::from_iter(data.iter().map(|&x| x as f32)));
    assert_eq!(x.to(DType::F64)?.to_vec::<f64>()?, Vec::from_iter(data.iter().map(|&x| x as f64)));
    Ok(())
}

#[test]
fn f16_keeps_its_value_on_the_way_round_a_call() -> Result<()> {
    let run = |backend, len: usize| {
        let x = Tensor::arange(len)?.remainder(97)?.to(DType::F16)?;
        let both = |x: &Tensor| {
            let tripled = x.mul(3)?;
            Ok((x.remainder(7)?.add(&tripled)?, tripled))
        };
        jit(both).backend(backend).call(&x).map(|results| values(&results))
    };
    // A longer result may lie over its operand, which changes the loop that stores it.
    for len in [1000, 5000] {
        assert!(run(Backend::Compiled, len)? == run(Backend::Interpreter, len)?, "{len}");
    }
    Ok(())
}
