//! A weight's packed copy is never used once the weight has changed.

use cranegrad::{Backend, ConvOptions, Result, Tensor, jit, release_memory};

use crate::support::{Function, assert_close, values, wave};

type Change<'a> = &'a dyn Fn(&mut Tensor) -> Result<()>;

#[test]
fn every_kind_of_write_is_seen_by_the_next_call() -> Result<()> {
    let linear = |args: &[Tensor]| args[0].linear(&args[1], None);
    let convolution = |args: &[Tensor]| args[0].conv2d_with(&args[1], None, ConvOptions::default());
    let tiled_group = |args: &[Tensor]| linear(args)?.tanh()?.matmul(&args[1]);
    let cases: [(Function, &[usize], &[usize]); 3] = [
        (&linear, &[16, 130], &[140, 130]),
        (&convolution, &[1, 16, 14, 14], &[16, 16, 3, 3]),
        (&tiled_group, &[1030, 64], &[70, 64]),
    ];
    let halve = jit(|weight: &Tensor| weight.mul_(0.5).map(drop));
    let replace = jit(|weight: &Tensor| weight.copy_(weight.sin()?).map(drop));
    let changes: [Change; 6] = [
        &|weight| weight.add_(1).map(drop),
        &|weight| weight.select(0, 3)?.fill_(2).map(drop),
        &|weight| halve.call(&*weight),
        &|weight| replace.call(&*weight),
        // The new one may well get the old one's memory.
        &|weight| weight.neg().map(|negated| *weight = negated),
        &|_| {
            release_memory();
            Ok(())
        },
    ];
    for (function, input, weight) in cases {
        let (compiled, interpreted) = (jit(function), jit(function).backend(Backend::Interpreter));
        let mut args = [wave(input), wave(weight)];
        for change in changes {
            let first = values(&compiled.call(&args[..])?);
            for _ in 0..3 {
                assert_eq!(values(&compiled.call(&args[..])?), first);
            }
            change(&mut args[1])?;
            assert_close(&compiled.call(&args[..])?, &values(&interpreted.call(&args[..])?), 1e-3);
        }
    }
    Ok(())
}

#[test]
fn two_parts_of_one_tensor_have_copies_of_their_own() -> Result<()> {
    let layer = jit(|(x, weight): (&Tensor, &Tensor)| x.linear(weight, None));
    let (x, weights) = (wave(&[16, 130]), wave(&[2, 140, 130]));
    let both =
        || [0, 1].map(|n| values(&layer.call((&x, &weights.select(0, n).unwrap())).unwrap()));
    let first = both();
    assert_ne!(first[0], first[1]);
    for _ in 0..3 {
        assert_eq!(both(), first);
    }
    Ok(())
}
