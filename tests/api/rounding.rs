//! Each operation rounds as PyTorch's does, in every way to run it.

use cranegrad::{DType, Result, Tensor, bf16, eval, f16, jit, scan};

use crate::support::{Function, Way, values, vector, wave};

/// The bits of each element, with one pattern for all NaNs.
fn bits(elements: &[f64]) -> Vec<u64> {
    elements.iter().map(|x| if x.is_nan() { u64::MAX } else { x.to_bits() }).collect()
}

/// Asserts the exact output of `function` in each way.
#[track_caller]
fn assert_output(function: Function, args: &[Tensor], want: &[f64]) {
    for way in Way::ALL {
        let (output, _) = way.run(function, args).unwrap();
        assert_eq!(values(&output), want, "{way:?}");
    }
}

/// `x`, computed now, so that nothing is fused across it.
fn read(x: Result<Tensor>) -> Result<Tensor> {
    let x = x?;
    eval(&x)?;
    Ok(x)
}

#[test]
fn a_product_is_rounded_before_it_is_added() {
    let root = |args: &[Tensor]| args[0].square()?.sub(args[1].square()?)?.sqrt();
    // One element, and enough for whole vectors and a tail.
    for (len, dtype) in [(1, DType::F32), (67, DType::F32), (67, DType::F64)] {
        let tenths = || vector(&vec![0.1; len]).to(dtype).unwrap();
        assert_output(&root, &[tenths(), tenths()], &vec![0.0; len]);
    }
}

#[test]
fn a_variance_does_not_depend_on_when_its_means_are_read() -> Result<()> {
    let cases: [(&[usize], i64); 9] = [
        (&[3], 0),
        (&[20], 0),
        (&[1000], 0),
        (&[100_000], 0),
        (&[9, 333], 1),
        (&[9, 9000], 1),
        (&[100, 40], 0),
        (&[200, 16], 0),
        (&[300, 300], 0),
    ];
    for (shape, dim) in cases {
        let x = Tensor::from_slice(&vec![0.1_f32; shape.iter().product()], shape)?;
        let mean_square = read(read(x.mul(&x))?.mean(&[dim], false))?;
        let squared_mean = read(read(x.mean(&[dim], false))?.square())?;
        let want = values(&mean_square.sub(squared_mean)?);

        let variance = |args: &[Tensor]| {
            let x = &args[0];
            x.mul(x)?.mean(&[dim], false)?.sub(x.mean(&[dim], false)?.square()?)
        };
        for way in [Way::Jit, Way::Split, Way::Tape] {
            let (output, _) = way.run(&variance, std::slice::from_ref(&x))?;
            assert_eq!(values(&output), want, "{way:?} {shape:?}");
        }
    }
    Ok(())
}

/// Adds 2⁻¹⁰ to `sum`, and keeps what that loses.
fn compensated_step((sum, lost): (Tensor, Tensor)) -> Result<(Tensor, Tensor)> {
    let change = lost.add(1.0 / 1024.0)?;
    let next = sum.add(&change)?;
    let lost = change.sub(next.sub(sum)?)?;
    Ok((next, lost))
}

#[test]
fn compensated_summation_works_in_bf16() -> Result<()> {
    let start = [vector(&[bf16::ONE]), vector(&[bf16::ZERO])];
    let state = |args: &[Tensor]| (args[0].clone(), args[1].clone());
    let unrolled =
        |args: &[Tensor]| Ok((0..32).try_fold(state(args), |own, _| compensated_step(own))?.0);
    assert_output(&unrolled, &start, &[1.03125]);

    let scanned = |args: &[Tensor]| {
        let steps = Tensor::zeros([512], DType::BF16)?;
        let ((sum, _), ()) =
            scan(&state(args), &steps, |own, _| Ok((compensated_step(own.clone())?, ())))?;
        Ok(sum)
    };
    assert_output(&scanned, &start, &[1.5]);

    let in_place = jit(|(sum, lost): (&Tensor, &Tensor)| {
        lost.add_(1.0 / 1024.0)?;
        let before = sum.copied()?;
        lost.sub_(sum.add_(lost)?.sub(before)?).map(drop)
    });
    (0..512).try_for_each(|_| in_place.call((&start[0], &start[1])))?;
    assert_eq!(values(&start[0]), [1.5]);
    Ok(())
}

#[test]
fn an_intermediate_overflows_and_underflows() {
    let there_and_back = |args: &[Tensor]| args[0].mul(&args[1])?.div(&args[1]);
    let halves = |elements: [f32; 2]| vector(&elements.map(f16::from_f32));
    let args = [halves([300.0, 1e-4]), halves([300.0, 1e-4])];
    assert_output(&there_and_back, &args, &[f64::INFINITY, 0.0]);
}

#[test]
fn fused_chains_and_their_gradients_equal_single_steps() -> Result<()> {
    let chain = |args: &[Tensor]| {
        let (x, y) = (&args[0], &args[1]);
        let sum = x.mul(0.3)?.add(y)?.flip(&[1])?;
        let chosen = sum.neg()?.r#where(&sum.mul(y)?.gt(0.1)?, sum.div(3)?)?;
        chosen.mul_(x)?.add_(1)?.silu()?.sub(y)?.softmax(1)?.mul(y)?.add(x.sum(&[1], true)?)
    };
    for dtype in [DType::BF16, DType::F16] {
        let args = [wave(&[3, 13]).to(dtype)?, wave(&[3, 13]).cos()?.to(dtype)?];
        let want = values(&Way::Interpreter.run(&chain, &args)?);
        for way in Way::ALL {
            assert_eq!(values(&way.run(&chain, &args)?), want, "{way:?} {dtype}");
        }
    }
    Ok(())
}

#[test]
fn a_round_trip_in_registers_equals_one_through_memory() -> Result<()> {
    // Each pattern of the high bits, with the low bits at and beside the ties of every format.
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xf000, 0xffff];
    let patterns =
        (0..1_u32 << 16).flat_map(|high| lows.map(|low| f32::from_bits(high << 16 | low)));
    let x = vector(&patterns.collect::<Vec<_>>());
    for dtype in [DType::BF16, DType::F16, DType::F8E5M2, DType::F8E4M3] {
        let fused = jit(|x: &Tensor| x.to(dtype)?.to(DType::F32)).call(&x)?;
        let stored = read(x.to(dtype))?;
        assert!(bits(&values(&fused)) == bits(&values(&stored)), "{dtype}");
    }
    Ok(())
}
