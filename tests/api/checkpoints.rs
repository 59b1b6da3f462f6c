//! Trees by their paths, in memory and in files.

use std::collections::BTreeMap;

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::safetensors::{Archive, load_tree, save_tree};
use cranegrad::{DType, ErrorKind, Result, Tensor, Tree, grad, tree};

use crate::support::{assert_fails, values, vector, wave};

#[derive(Tree)]
struct QueryFirst {
    q: Tensor,
    k: Tensor,
}

#[derive(Tree)]
struct KeyFirst {
    k: Tensor,
    q: Tensor,
}

fn names(tree: &impl Tree) -> Vec<String> {
    tree::named_leaves(tree).unwrap().into_iter().map(|(path, _)| path).collect()
}

#[test]
fn a_path_has_the_fields_positions_and_keys() -> Result<()> {
    let pair = || QueryFirst { q: vector(&[1.0]), k: vector(&[2.0]) };
    let model = (
        vec![None, Some(pair())],
        BTreeMap::from([("h.0".to_owned(), BTreeMap::from([(7, vector(&[3.0]))]))]),
    );
    assert_eq!(names(&model), ["0.1.q", "0.1.k", "1.h.0.7"]);
    let lengths = tree::map_with_path(&model, |path, leaf| leaf.mul(path.len() as f64))?;
    assert_eq!(values(&tree::zip(&lengths, &model, |a, b| a.sub(b))?), [4.0, 8.0, 18.0]);
    assert_fails(
        tree::zip(&vec![pair()], &vec![], |a, b| a.add(b)),
        ErrorKind::Argument,
        "differ in structure",
    );

    let frozen = tree::unfreeze(&tree::freeze(&model, |_| true)?, |path| path.ends_with('k'))?;
    assert_eq!(
        Vec::from_iter(tree::leaves(&frozen).iter().map(Tensor::is_frozen)),
        [true, false, true]
    );
    assert_fails(
        tree::freeze(&model, |path| path == "q"),
        ErrorKind::Argument,
        "the first is `0.1.q`",
    );
    Ok(())
}

#[test]
fn a_snapshot_stays_and_a_copy_swaps() -> Result<()> {
    let model = [vector(&[1.0]).frozen(true), vector(&[2.0]).with_grad()?];
    let best = tree::snapshot(&model)?;
    tree::copy_(&model, &[model[1].clone(), model[0].clone()])?;
    assert_eq!((values(&model), values(&best)), (vec![2.0, 1.0], vec![1.0, 2.0]));
    assert_fails(
        tree::copy_(&model, &[vector(&[5.0]), vector(&[5.0, 5.0])]),
        ErrorKind::Shape,
        "the source",
    );
    assert_eq!(values(&model), [2.0, 1.0]);
    Ok(())
}

#[test]
fn reordered_fields_keep_their_weights_their_moments_and_their_counts() -> Result<()> {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let model = QueryFirst { q: vector(&[1.0]), k: vector(&[2.0]) };
    let optimiser = AdamW::new(&model, AdamWOptions::default())?;
    optimiser.step_(&model, &grad(&model, |own| own.q.square())?, 0.1)?;
    let run = (model, optimiser);
    save_tree(&path, &run)?;
    assert!(Archive::load(&path)?.tensors.contains_key("1.moments.q.mean"));

    let other = KeyFirst { k: vector(&[0.0]), q: vector(&[0.0]) };
    let fresh = AdamW::new(&other, AdamWOptions::default())?;
    let (other, resumed) = load_tree(&path, &(other, fresh))?;
    run.1.step_(&run.0, &grad(&run.0, |own| own.q.mul(&own.k))?, 0.1)?;
    resumed.step_(&other, &grad(&other, |own| own.q.mul(&own.k))?, 0.1)?;
    assert_eq!(values(&[other.q, other.k]), values(&run.0));
    Ok(())
}

#[test]
fn each_misfit_is_listed() -> Result<()> {
    let named = |tensors: [(&'static str, Tensor); 4]| BTreeMap::from(tensors);
    let stored =
        named([("a", wave(&[2])), ("b", wave(&[2])), ("c", Tensor::arange(2)?), ("e", wave(&[1]))]);
    let like = named([
        ("a", wave(&[2]).to(DType::F64)?),
        ("b", wave(&[3])),
        ("c", wave(&[2])),
        ("d", wave(&[1])),
    ]);
    let all = "`b` is f32[2], not f32[3]; `c` is i64[2], not f32[2]; `d` is missing; `e` is extra";
    assert_fails(Archive::of(&stored)?.restore(&like), ErrorKind::Format, all);

    let only_a = Archive::of(&stored)?.renamed(|name| (name == "a").then(|| "0".into()))?;
    let [a] = only_a.restore(&[like["a"].with_grad()?])?;
    assert!(a.dtype() == DType::F64 && a.requires_grad());
    assert_fails(
        Archive::of(&stored)?.renamed(|_| Some("x".into())),
        ErrorKind::Argument,
        "two tensors",
    );
    Ok(())
}

#[test]
fn shards_keep_tensors_and_metadata_and_stay_in_their_folder() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (index, model) = (
        folder.path().join("model.safetensors.index.json"),
        vec![wave(&[2]), wave(&[2]), wave(&[9])],
    );
    let mut archive = Archive::of(&model)?;
    archive.metadata.insert("step".into(), "7".into());
    archive.save_sharded(&index, 16)?;
    assert_eq!(
        Archive::load(folder.path().join("model-00002-of-00002.safetensors"))?.tensors.len(),
        1
    );
    assert_eq!(Archive::load(&index)?.metadata, archive.metadata);
    assert_eq!(values(&load_tree(&index, &model)?), values(&model));
    assert_fails(archive.save_sharded(&index, 16), ErrorKind::Io, "is there already");

    for (map, complaint) in [
        (r#"{"0": "../x"}"#, "not in the index's folder"),
        (r#"{"0": "model-00002-of-00002.safetensors"}"#, "does not"),
    ] {
        std::fs::write(&index, format!(r#"{{"weight_map": {map}}}"#)).unwrap();
        assert_fails(Archive::load(&index), ErrorKind::Format, complaint);
    }
    Ok(())
}

#[test]
fn a_size_is_saved_as_a_tensor_is() -> Result<()> {
    let run = |step: usize| (cranegrad::Size::from(step), Tensor::from(1.5));
    let archive = Archive::of(&run(500))?;
    assert_eq!(archive.tensors["0"].item::<i64>()?, 500);
    assert_eq!(archive.restore(&run(0))?.0.get(), 500);
    Ok(())
}
