//! What a compiled function takes, and when it compiles again.

use std::collections::{BTreeMap, HashMap};
use std::thread;

use cranegrad::{Backend, DType, Result, Tensor, Tree, bf16, jit, tree, value_and_grad};

use crate::support::{Classifier, assert_close, values, vector, wave};

fn ones(len: usize) -> Tensor {
    vector(&vec![1.0_f32; len])
}

#[test]
fn one_program_serves_batch_sizes_1_to_100() -> Result<()> {
    let step = |(model, x, y): (&Classifier, &Tensor, &Tensor)| {
        value_and_grad(model, |model| model.loss(x, y))
    };
    let (compiled, reference) = (jit(step), jit(step).backend(Backend::Interpreter));
    let model = Classifier::new();
    for rows in 1..=100 {
        let (x, y) = Classifier::batch(rows);
        let want = values(&reference.call((&model, &x, &y))?);
        assert_close(&compiled.call((&model, &x.dynamic(0)?, &y.dynamic(0)?))?, &want, 1e-4);
    }
    assert_eq!(compiled.compiles(), 1);
    Ok(())
}

#[test]
fn a_size_that_changes_becomes_dynamic() -> Result<()> {
    let sum = jit(|x: &Tensor| x.sum_all());
    for (len, compiles) in [(4, 1), (4, 1), (5, 2), (1, 2), (0, 2), (1000, 2), (4, 2)] {
        assert_eq!(values(&sum.call(&ones(len))?), [len as f64]);
        assert_eq!(sum.compiles(), compiles);
    }
    Ok(())
}

#[test]
fn reading_a_size_as_an_integer_adds_a_guard() -> Result<()> {
    let pinned = jit(|x: &Tensor| x.sum_all()?.mul(x.size(0)?.get()));
    let symbolic = jit(|x: &Tensor| x.sum_all()?.mul(x.size(0)?.to_tensor()?));
    for len in [2, 3, 2, 5, 3] {
        let x = ones(len).dynamic(0)?;
        assert_eq!(values(&(pinned.call(&x)?, symbolic.call(&x)?)), [(len * len) as f64; 2]);
    }
    assert_eq!((pinned.compiles(), symbolic.compiles()), (3, 1));
    Ok(())
}

#[test]
fn a_static_field_is_part_of_the_key() -> Result<()> {
    #[derive(Tree)]
    struct Layer {
        weight: Tensor,
        training: bool,
        #[tree(static)]
        gain: f64,
    }
    let forward = jit(|layer: &Layer| match layer.training {
        true => layer.weight.mul(layer.gain),
        false => layer.weight.neg(),
    });
    let calls =
        [(true, 2.0, 6.0, 1), (false, 2.0, -3.0, 2), (true, 2.0, 6.0, 2), (true, 3.0, 9.0, 3)];
    for (training, gain, want, compiles) in calls {
        assert_eq!(
            values(&forward.call(&Layer { weight: vector(&[3.0]), training, gain })?),
            [want]
        );
        assert_eq!(forward.compiles(), compiles);
    }
    Ok(())
}

#[test]
fn scalars_are_inputs_and_promote_weakly() -> Result<()> {
    let affine = jit(|(x, scale, shift): (&Tensor, &Tensor, &Tensor)| x.mul(scale)?.add(shift));
    for (scale, shift) in [(0.0, 0), (1.0, 1), (0.5, -7)] {
        let y = affine.call((&vector(&[bf16::from_f32(4.0)]), scale, shift))?;
        assert_eq!((y.dtype(), values(&y)), (DType::BF16, vec![4.0 * scale + f64::from(shift)]));
    }
    assert_eq!(affine.compiles(), 1);
    assert_eq!(affine.call((&vector(&[4_i32]), 2_i64, 1))?.to_vec::<i32>()?, [9]);
    assert_eq!(affine.call((&vector(&[4_i32]), 0.5_f64, 1))?.to_vec::<f32>()?, [3.0]);
    Ok(())
}

#[derive(Tree)]
struct Pair<T>(T, T);

#[derive(Tree)]
enum Activation {
    Identity,
    Scale(Tensor),
    Shift { by: Tensor },
}

#[test]
fn derived_trees_go_in_and_come_out() -> Result<()> {
    #[derive(Tree)]
    struct Model {
        pair: Pair<Option<Tensor>>,
        layers: Vec<Activation>,
        sorted: BTreeMap<u8, Tensor>,
        hashed: HashMap<String, Tensor>,
    }
    let leaf = |value: f64| vector(&[value]);
    let model = Model {
        pair: Pair(None, Some(leaf(1.0))),
        layers: vec![Activation::Identity, Activation::Shift { by: leaf(2.0) }],
        sorted: [(7, leaf(3.0))].into(),
        hashed: [("b".into(), leaf(5.0)), ("a".into(), leaf(4.0))].into(),
    };
    let negated = jit(|model: &Model| tree::map(model, Tensor::neg)).call(&model)?;
    assert_eq!(values(&negated), [-1.0, -2.0, -3.0, -4.0, -5.0]);
    assert!(matches!(negated.pair, Pair(None, Some(_))));
    assert!(matches!(negated.layers[..], [Activation::Identity, Activation::Shift { .. }]));
    assert_eq!(values(&negated.hashed["b"]), [-5.0]);
    Ok(())
}

#[test]
fn variants_options_and_map_keys_are_part_of_the_key() -> Result<()> {
    let (two, three) = (vector(&[2.0]), vector(&[3.0]));
    let activate = jit(|(activation, x): (&Activation, &Tensor)| match activation {
        Activation::Identity => Ok(x.clone()),
        Activation::Scale(by) => x.mul(by),
        Activation::Shift { by } => x.add(by),
    });
    assert_eq!(values(&activate.call((&Activation::Identity, &three))?), [3.0]);
    assert_eq!(values(&activate.call((&Activation::Scale(two.clone()), &three))?), [6.0]);
    assert_eq!(values(&activate.call((&Activation::Shift { by: two.clone() }, &three))?), [5.0]);

    let first = jit(|pair: &Pair<Option<Tensor>>| Ok(pair.0.clone()));
    assert!(first.call(&Pair(Some(two.clone()), None))?.is_some());
    assert!(first.call(&Pair(None, Some(two.clone())))?.is_none());

    let bias = jit(|map: &HashMap<&str, Tensor>| Ok(map.get("bias").cloned()));
    assert!(bias.call(&HashMap::from([("bias", two.clone())]))?.is_some());
    assert!(bias.call(&HashMap::from([("gain", two)]))?.is_none());
    Ok(())
}

#[test]
fn captured_tensors_become_inputs() -> Result<()> {
    let stored = vector(&[1.0, 2.0]);
    let deferred = stored.mul(10)?;
    let affine = jit(|x: &Tensor| Ok((x.mul(&stored)?.add(&deferred)?, stored.clone())));
    assert_eq!(values(&affine.call(&vector(&[3.0, 4.0]))?), [13.0, 28.0, 1.0, 2.0]);
    assert_eq!(values(&affine.call(&stored)?), [11.0, 24.0, 1.0, 2.0]);
    assert_eq!(affine.compiles(), 1);
    Ok(())
}

#[test]
fn inputs_may_have_any_strides() -> Result<()> {
    let rows = jit(|x: &Tensor| Ok((x.sum(&[1], false)?, x.matmul(&vector(&[1.0, 10.0]))?)));
    let storage = vector(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    for (strides, offset, want) in [
        ([2, 1], 0, [1.0, 5.0, 10.0, 32.0]),
        ([1, 2], 0, [2.0, 4.0, 20.0, 31.0]),
        ([4, 2], 1, [4.0, 12.0, 31.0, 75.0]),
        ([3, 2], 2, [6.0, 12.0, 42.0, 75.0]),
        ([0, 1], 6, [13.0, 13.0, 76.0, 76.0]),
        ([1, 1], 0, [1.0, 3.0, 10.0, 21.0]),
    ] {
        assert_eq!(
            values(&rows.call(&Tensor::from_strided(&storage, &[2, 2], &strides, offset)?)?),
            want
        );
    }
    Ok(())
}

#[test]
fn a_call_inside_a_trace_joins_it() -> Result<()> {
    let inner = jit(|(x, scale): (&Tensor, &Tensor)| x.mul(scale));
    let outer = jit(|x: &Tensor| inner.call((&inner.call((x, 2))?, x)));
    assert_eq!(values(&outer.call(&vector(&[3.0]))?), [18.0]);
    assert_eq!((outer.compiles(), inner.compiles()), (1, 0));
    Ok(())
}

#[test]
fn threads_share_a_function() -> Result<()> {
    let scale = jit(|(x, by): (&Tensor, &Tensor)| x.mul(by));
    let x = wave(&[100_000]);
    let calls = |by: i32| {
        let want: Vec<_> = x.to_vec::<f32>()?.iter().map(|x| x * by as f32).collect();
        for _ in 0..10 {
            assert!(scale.call((&x, by))?.to_vec::<f32>()? == want);
        }
        Result::Ok(())
    };
    thread::scope(|scope| {
        let threads = [2, 3, 4, 5].map(|by| scope.spawn(move || calls(by)));
        threads.into_iter().try_for_each(|thread| -> Result<()> { thread.join().unwrap() })
    })?;
    // Threads that miss the cache together each compile.
    assert!(scale.compiles() <= 4);
    Ok(())
}

#[test]
fn past_64_programs_the_least_recently_used_is_evicted() -> Result<()> {
    let add_len = jit(|x: &Tensor| x.sum_all()?.add(x.size(0)?.get()));
    let compiles_after = |len| -> Result<usize> {
        assert_eq!(values(&add_len.call(&ones(len))?), [2.0 * len as f64]);
        Ok(add_len.compiles())
    };
    for len in 1..=64 {
        assert_eq!(compiles_after(len)?, len);
    }
    for (len, compiles) in [(1, 64), (65, 65), (1, 65), (3, 65), (2, 66)] {
        assert_eq!(compiles_after(len)?, compiles);
    }
    Ok(())
}
