//! The operator families need nothing private: here they compile as an outside crate.

#[path = "../src/library/families/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it is enough that they compile")]
mod families;

use cranegrad::Tensor;

#[test]
fn an_outside_copy_of_a_family_works() -> cranegrad::Result<()> {
    let x = Tensor::from_slice(&[1, 2, 3], [1, 3])?;
    let permuted = families::sparse::permute_pooled_embs(&x, [2, 1], &[1, 0])?;
    assert_eq!(permuted.to_vec::<i32>()?, [3, 1, 2]);
    Ok(())
}
