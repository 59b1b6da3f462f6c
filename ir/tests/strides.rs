//! The strides of views, against the offsets that the interpreter finds element by element.

use std::collections::HashSet;

use cranegrad_ir::generate::Choices;
use cranegrad_ir::strides::{self, Strides};
use cranegrad_ir::{Builder, DType, Op, Shape, Size, Symbol, interpret};

fn shape(dims: &[i64]) -> Shape {
    dims.iter().map(|&size| size.into()).collect()
}

fn numbers(sizes: &[Size]) -> Vec<i64> {
    sizes.iter().map(|size| size.as_const().unwrap()).collect()
}

fn view(choices: &mut Choices, dims: &[i64]) -> Op {
    let dim = choices.below(dims.len());
    match choices.below(7) {
        0 => Op::Flip(dim),
        1 => {
            let mut order: Vec<_> = (0..dims.len()).collect();
            order.swap(dim, choices.below(dims.len()));
            Op::Permute(order.into())
        }
        2 => {
            let stretched =
                [1].iter().chain(dims).map(|&n| if n == 1 { choices.pick(&[1, 2]) } else { n });
            Op::Broadcast(stretched.map(Size::from).collect())
        }
        3 | 4 => {
            let (mut rest, mut target) = (dims.iter().product::<i64>(), Vec::new());
            for _ in 0..choices.below(4) {
                let divisors: Vec<_> = (1..=6).filter(|n| rest % n == 0).collect();
                let size = choices.pick(&divisors);
                target.push(size);
                rest /= size;
            }
            target.insert(choices.below(target.len() + 1), rest);
            Op::Reshape(shape(&target))
        }
        _ => {
            let start = choices.below(dims[dim].max(1) as usize) as i64;
            let step = choices.pick(&[1, 1, 2, 3]);
            let len = (dims[dim] - start + step - 1) / step;
            let len = if choices.below(4) == 0 { (len - 1).max(0) } else { len };
            Op::Slice { dim, start: start.into(), len: len.into(), step }
        }
    }
}

/// A row-major shape, and a chain of views of it.
fn chains() -> impl Iterator<Item = (Shape, Vec<Op>)> {
    (0..4000).map(|seed| {
        let choices = &mut Choices::from_seed(seed);
        let base: Shape =
            (0..=choices.below(3)).map(|_| choices.pick(&[1, 2, 3, 4]).into()).collect();
        let (mut current, mut views) = (base.clone(), Vec::new());
        for _ in 0..=choices.below(4) {
            let op = view(choices, &numbers(&current));
            current = op.view_shape(&current);
            views.push(op);
        }
        (base, views)
    })
}

/// Where each element of the view lies in its base.
fn offsets(base: &Shape, views: &[Op]) -> Vec<i64> {
    let mut b = Builder::new();
    let positions = b.push(Op::Iota(base.iter().product()), &[]).unwrap();
    let positions = b.reshape(positions, base).unwrap();
    let result = b.view(positions, views).unwrap();
    let found = interpret(&b.finish([result]), &[]).unwrap().remove(0);
    assert_eq!(found.dtype(), DType::I64);
    found.elements().iter().map(|offset| offset.to_i64()).collect()
}

/// Whether `strides` lead from the first of `offsets` to all the others.
fn describe(dims: &[i64], strides: &[i64], offsets: &[i64]) -> bool {
    let mut expected = vec![offsets.first().copied().unwrap_or(0)];
    for (&size, stride) in dims.iter().zip(strides) {
        expected = expected.iter().flat_map(|at| (0..size).map(move |i| at + i * stride)).collect();
    }
    expected == offsets
}

/// Whether any strides do, negative ones aside.
fn are_regular(dims: &[i64], offsets: &[i64]) -> bool {
    let stride = |dim: usize| {
        let neighbour = offsets.get(dims[dim + 1..].iter().product::<i64>() as usize);
        neighbour.map_or(0, |offset| (offset - offsets[0]).max(0))
    };
    describe(dims, &(0..dims.len()).map(stride).collect::<Vec<_>>(), offsets)
}

#[test]
fn strides_find_every_element_and_only_a_flip_gives_up_needlessly() {
    let (mut found, mut refused) = (0, 0);
    for (base, views) in chains() {
        let (mut shape, mut strides) = (base.clone(), strides::row_major(&base));
        for (last, op) in views.iter().enumerate() {
            let next = strides::of_view(op, &shape, &strides, &Size::eq);
            shape = op.view_shape(&shape);
            let (dims, offsets) = (numbers(&shape), offsets(&base, &views[..=last]));
            let Some(next) = next else {
                let is_flip = matches!(op, Op::Flip(_));
                assert!(is_flip || !are_regular(&dims, &offsets), "{base:?} {views:?}");
                refused += u32::from(!is_flip);
                break;
            };
            strides = next;
            found += 1;
            assert!(describe(&dims, &numbers(&strides), &offsets), "{base:?} {views:?}");
            let is_dense = offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
            let is_row_major = strides::is_row_major(&shape, &strides, &Size::eq);
            assert_eq!(is_row_major, is_dense, "{base:?} {views:?}");
        }
    }
    assert!(found > 4000 && refused > 100, "{found}, {refused}");
}

#[test]
fn may_repeat_misses_no_repeat_and_errs_only_after_a_reshape() {
    let mut repeats = 0;
    for (base, views) in chains() {
        let offsets = offsets(&base, &views);
        let does_repeat = offsets.iter().collect::<HashSet<_>>().len() < offsets.len();
        let mut from_broadcast = views.iter().skip_while(|op| !matches!(op, Op::Broadcast(_)));
        let may_err = !does_repeat && from_broadcast.any(|op| matches!(op, Op::Reshape(_)));
        assert!(may_err || strides::may_repeat(&base, &views) == does_repeat, "{base:?} {views:?}");
        repeats += u32::from(does_repeat);
    }
    assert!(repeats > 100, "{repeats}");
}

#[test]
fn the_caller_decides_how_symbols_compare() {
    let [rows, pitch] = [0, 1].map(|n| Size::var(Symbol(n)));
    let shape = Shape::from(vec![rows.clone(), 4.into()]);
    let padded = Strides::from(vec![pitch, 1.into()]);
    let flatten = Op::Reshape([rows * 4][..].into());
    assert_eq!(strides::of_view(&flatten, &shape, &padded, &Size::eq), None);
    for (sizes, expected) in [([3, 4], true), ([3, 5], false), ([1, 5], true), ([0, 5], true)] {
        let equal = |a: &Size, b: &Size| a.at(&sizes) == b.at(&sizes);
        assert_eq!(strides::is_row_major(&shape, &padded, &equal), expected, "{sizes:?}");
        assert_eq!(strides::of_view(&flatten, &shape, &padded, &equal).is_some(), expected);
    }
}
