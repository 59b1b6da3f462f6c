//! What kernels are written with.

use cranegrad::custom::{in_parallel, is_opaque_welcome};
use cranegrad::{Backend, Error, ErrorKind, Result, Tensor, jit};

use crate::support::assert_fails;

#[test]
fn parts_fill_a_tensor_that_starts_as_zeros() -> Result<()> {
    let built = Tensor::build([3, 2], |elements: &mut [i32]| {
        let firsts = in_parallel(elements.chunks_mut(2).zip(1..), |(row, n)| {
            row[0] = n;
            n
        });
        assert_eq!(firsts, [1, 2, 3]);
        Ok(())
    })?;
    assert_eq!(built.to_vec::<i32>()?, [1, 0, 2, 0, 3, 0]);
    let refuse = |_: &mut [u8]| Err(Error::new(ErrorKind::Argument, "refused"));
    assert_fails(Tensor::build([1], refuse), ErrorKind::Argument, "refused");
    assert_fails(Tensor::build([usize::MAX, 2], refuse), ErrorKind::Shape, "limit");
    Ok(())
}

#[test]
#[should_panic(expected = "part 63")]
fn a_panic_in_a_part_reaches_the_caller() {
    in_parallel(0..64, |part| assert!(part != 63, "part {part}"));
}

#[test]
fn opaque_kernels_are_unwelcome_in_strict_and_interpreted_functions() -> Result<()> {
    let ask = |x: &Tensor| x.logical_and(is_opaque_welcome([x]));
    let answers = [jit(ask), jit(ask).strict(), jit(ask).backend(Backend::Interpreter)]
        .map(|function| function.call(&Tensor::from(true))?.item::<bool>());
    assert_eq!(answers.into_iter().collect::<Result<Vec<_>>>()?, [true, false, false]);
    Ok(())
}
