//! Sizes as parts of trees, and which dynamic sizes are taken to be one.

use cranegrad::{DType, ErrorKind, Result, Size, Tensor, backward, jit, sizes, vjp};

use crate::support::{assert_close, assert_fails, values, wave};

fn ones(len: usize) -> Tensor {
    Tensor::ones([len], DType::F32).unwrap()
}

#[test]
fn sizes_go_into_a_compiled_function_and_come_out() -> Result<()> {
    let function = jit(|[a, b]: &[Size; 2]| {
        Ok((sizes![a.max(b), a.min(b), a - b], Tensor::arange([a, b].into_iter().sum::<Size>())?))
    });
    for (a, b) in [(3, 3), (0, 5), (4, 1)] {
        let (sizes, positions) = function.call(&sizes![a, b])?;
        assert_eq!(sizes.map(|size| size.get()), [a.max(b), a.min(b), a - b]);
        assert_eq!(positions.to_vec::<i64>()?, Vec::from_iter(0..a + b));
    }
    assert_eq!(function.compiles(), 1);
    assert_fails(function.call(&sizes![1, -1]), ErrorKind::Shape, "the size -1");
    Ok(())
}

#[test]
fn a_cotangent_must_have_the_sizes_of_its_output() -> Result<()> {
    let halved = |x: &Tensor| Ok((x.mul(0.5)?, x.numel()));
    let (compiled, x) = (jit(halved), ones(3).dynamic(0)?);
    compiled.vjp(&ones(2).dynamic(0)?)?;
    for ((_, len), pullback) in [compiled.vjp(&x)?, vjp(&x, halved)?] {
        assert_close(&pullback.call(&(ones(3), len))?, &[0.5; 3], 0.0);
        assert_fails(pullback.call(&(ones(3), 2.into())), ErrorKind::Argument, "structure");
    }
    let by_tape = backward(&halved(&x.with_grad()?)?, &(ones(3), 2.into()));
    assert_fails(by_tape, ErrorKind::Argument, "structure");
    Ok(())
}

/// How many programs it takes to join vectors of these lengths, in each of which two are equal.
fn compiles_for(declare: fn(&Tensor, i64) -> Result<Tensor>) -> Result<usize> {
    let join = jit(|pieces: &[Tensor]| Tensor::cat(pieces, 0));
    for lengths in [[2, 2, 3, 4], [5, 1, 1, 2], [3, 4, 6, 6], [7, 1, 7, 2], [1, 2, 3, 1]] {
        let pieces = lengths.map(|len| declare(&ones(len), 0).unwrap());
        assert_eq!(join.call(&pieces[..])?.shape(), [lengths.iter().sum::<usize>()]);
    }
    Ok(join.compiles())
}

#[test]
fn sizes_that_have_differed_are_never_taken_to_be_one() -> Result<()> {
    assert_eq!(compiles_for(Tensor::dynamic)?, 2);
    assert_eq!(compiles_for(Tensor::independent)?, 1);
    Ok(())
}

#[test]
fn pieces_of_different_dynamic_sizes_share_their_kernels() -> Result<()> {
    let join = jit(|pieces: &[Tensor]| Tensor::cat(pieces, 0));
    let piece = |len: usize| ones(len).mul(len as f64)?.independent(0);
    let pieces = (0..40).map(piece).collect::<Result<Vec<_>>>()?;
    let want: Vec<_> = (0..40).flat_map(|len| vec![len as f64; len]).collect();
    assert_close(&join.call(&pieces[..])?, &want, 0.0);
    let [few, many] = [10, 40].map(|count| join.inspect(&pieces[..count]).unwrap());
    assert_eq!((many.kernels.len(), many.compiled_kernels), (40, few.compiled_kernels));
    Ok(())
}

#[test]
fn a_size_that_a_reshape_fixes_costs_nothing_and_is_still_checked() -> Result<()> {
    let heads = jit(|x: &Tensor| {
        x.tanh()?.reshape([6, 4, 5])?.transpose(0, 1)?.add(x.size(0)?.to_tensor()?)
    });
    let batch = |size: usize| wave(&[size, 2, 20]);
    let (fixed, dynamic) = (batch(3), batch(3).dynamic(0)?);
    let loops = |x| heads.inspect(x).map(|report| report.kernels[0].loops.clone());
    assert!(!loops(&dynamic)?.contains("s0"), "{}", loops(&dynamic)?);
    assert_eq!(values(&heads.call(&dynamic)?), values(&heads.call(&fixed)?));
    assert_eq!(heads.call(&batch(4).dynamic(0)?).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}
