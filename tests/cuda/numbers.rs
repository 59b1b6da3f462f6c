//! Maths functions, narrow floats and random bits.

use cranegrad::custom::Registry;
use cranegrad::{Backend, DType, Device, Generator, Result, Tensor, jit};

use crate::support::{values, vector, wave};
use crate::{assert_same, gpu, gpus, on};

#[path = "../support/maths.rs"]
mod maths;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    Pow,
    Rem,
}

fn on_gpu<T: maths::Element + cranegrad::Element>(
    function: Function,
    xs: &[T],
    ys: &[T],
) -> Vec<(String, Vec<f64>)> {
    let (name, ty) = (format!("{function:?}").to_lowercase(), format!("{}[s0]", T::DTYPE));
    let operands = if matches!(function, Function::Pow | Function::Rem) { "%x, %y" } else { "%x" };
    let text = format!(
        "cranegrad-ir 1 graph(%x: {ty}, %y: {ty}) {{ %z: {ty} = {name} {operands} return %z }}"
    );
    let results = Registry::default()
        .run(&text, &on(gpu(), &[vector(xs), vector(ys)]), Backend::Compiled)
        .unwrap();
    vec![(name, results[0].to_vec::<T>().unwrap().into_iter().map(T::into).collect())]
}

#[test]
fn single_precision_is_within_the_bounds() {
    maths::check_special_values::<f32>(on_gpu);
    maths::check_random_arguments::<f32>(on_gpu);
}

#[test]
fn double_precision_is_within_the_bounds() {
    maths::check_special_values::<f64>(on_gpu);
    maths::check_random_arguments::<f64>(on_gpu);
}

/// No `f64` is nearer to a multiple of `π / 2`.
#[test]
fn the_hardest_cosine_keeps_its_digits() {
    let x = 6381956970095103.0 * 2_f64.powi(797);
    let cosine = on_gpu(Function::Cos, &[x], &[x])[0].1[0];
    assert!((cosine / -4.687165924254628e-19 - 1.0).abs() < 1e-15, "{cosine}");
}

#[test]
fn narrow_floats_convert_as_on_the_cpu_with_or_without_an_instruction() -> Result<()> {
    let every_pattern: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    // The stride lands on each tie of the 8-bit formats and of `bf16`, and these on either side of it.
    let beside =
        |bits: u32| [bits, bits + 1, bits.wrapping_sub(1), bits + (1 << 12)].map(f32::from_bits);
    let wide = vector(
        &(0..=u32::MAX)
            .step_by(1 << 19)
            .chain((0x3300_0000..0x4800_0000).step_by(1 << 15))
            .flat_map(beside)
            .collect::<Vec<_>>(),
    );
    for dtype in [DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2] {
        let count = 1 << (8 * dtype.bytes());
        let bytes = if count == 256 { (0..=255).collect() } else { every_pattern.clone() };
        let args = (Tensor::from_bytes(&bytes, dtype, [count])?, wide.clone());
        let convert =
            jit(|(narrow, wide): &(Tensor, Tensor)| Ok((narrow.to(DType::F32)?, wide.to(dtype)?)));
        let bits = |results| {
            values(&on(Device::Cpu, &results))
                .into_iter()
                .map(|x| (!x.is_nan()).then(|| x.to_bits()))
        };
        let want: Vec<_> = bits(convert.call(&args)?).collect();
        for &gpu in gpus() {
            assert!(
                bits(convert.call(&on(gpu, &args))?).eq(want.iter().copied()),
                "{dtype} on {gpu}"
            );
        }
    }
    Ok(())
}

#[test]
fn uniform_draws_and_dropout_have_the_bits_of_the_cpu() -> Result<()> {
    let draw = jit(|(x, random): (&Tensor, &Generator)| {
        let uniform = |dtype| random.uniform(x.sizes(), dtype);
        Ok([
            uniform(DType::F32)?,
            uniform(DType::F64)?,
            uniform(DType::BF16)?,
            x.dropout(0.3, random)?,
        ])
    });
    let (x, generators) = (wave(&[37, 50]), [Generator::new(5)?, Generator::new(5)?]);
    for _ in 0..2 {
        assert_same(
            &draw.call((&on(gpu(), &x), &generators[0]))?,
            &draw.call((&x, &generators[1]))?,
            0.0,
        );
    }
    Ok(())
}

#[test]
fn only_float8_needs_a_later_driver_on_ada() -> Result<()> {
    for (dtype, version) in [(DType::F16, ".version 7.8"), (DType::F8E4M3, ".version 8.1")] {
        let narrow = cranegrad::jit(|x: &Tensor| x.to(dtype));
        let report = narrow.inspect_ptx(&Tensor::ones([64], DType::F32)?, "sm_89".parse()?)?;
        assert!(report.ptx[0].starts_with(version), "{}", report.ptx[0]);
    }
    Ok(())
}
