//! Trees within trees.

use std::collections::BTreeMap;

use cranegrad::{ErrorKind, Result, Tensor, Tree};
use cranegrad::{checkpoint, eval, grad, jit, jvp, safetensors, scan, tree, vmap};
use cranegrad_ir::MAX_NESTING;

use crate::support::{assert_fails, values, vector};
use crate::transforms::{GRAD, SCAN, three, wrapped};
use crate::{FAR, on_a_small_stack};

const LIMIT: usize = 256;

/// Each kind of link, but the last, holds one more.
#[derive(Tree)]
enum Chain {
    Boxed(Box<Chain>),
    Listed(Vec<Chain>),
    Named(BTreeMap<String, Chain>),
    End(Tensor),
}

impl Chain {
    /// A tensor within so many fields and items.
    fn boxed(x: &Tensor, depth: usize) -> Chain {
        (1..depth).fold(Chain::End(x.clone()), |rest, _| Chain::Boxed(rest.into()))
    }

    /// The same, where a link is both a field and an item.
    fn of_pairs(x: &Tensor, depth: usize, link: fn(Chain) -> Chain) -> Chain {
        (0..(depth - 1) / 2).fold(Chain::boxed(x, 2 - depth % 2), |rest, _| link(rest))
    }
}

fn chains(x: &Tensor, depth: usize) -> [Chain; 3] {
    [
        Chain::boxed(x, depth),
        Chain::of_pairs(x, depth, |rest| Chain::Listed(vec![rest])),
        Chain::of_pairs(x, depth, |rest| Chain::Named([("next".into(), rest)].into())),
    ]
}

/// Each of these takes a tree apart and builds it again, and gives its one tensor as it was.
const USES: [fn(&Chain) -> Result<Chain>; 9] = [
    |chain| tree::map(chain, Tensor::copied),
    |chain| tree::map_with_path(chain, |_, x| x.copied()),
    |chain| eval(chain).and_then(|()| tree::snapshot(chain)),
    |chain| jit(tree::snapshot::<Chain>).call(chain),
    |chain| grad(chain, |chain| tree::leaves(chain)[0].square()?.div(2)?.sum_all()),
    |chain| {
        let (_, slope) = jvp(chain, chain, |chain| tree::leaves(chain)[0].copied())?;
        tree::map(chain, |_| Ok(slope.clone()))
    },
    |chain| vmap(chain, tree::snapshot),
    |chain| checkpoint(|| tree::snapshot(chain)),
    |chain| {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        safetensors::save_tree(&file, chain)?;
        safetensors::load_tree(&file, chain)
    },
];

#[test]
fn trees_at_the_limit_are_taken_apart_and_rebuilt() -> Result<()> {
    on_a_small_stack(|| {
        let x = vector(&[3.0]);
        for chain in chains(&x, LIMIT) {
            assert_eq!(values(&tree::snapshot(&chain)?), [3.0]);
        }
        for (number, function) in USES.into_iter().enumerate() {
            // The list of a function's arguments takes a level.
            for chain in chains(&x, LIMIT - 1) {
                assert_eq!(values(&function(&chain)?), [3.0], "use {number}");
            }
        }
        Ok(())
    })
}

#[test]
fn deeper_trees_are_refused() {
    on_a_small_stack(|| {
        let (x, words) = (vector(&[3.0]), "a tree nests deeper than the limit of 256");
        for chain in [LIMIT + 1, FAR].into_iter().flat_map(|depth| chains(&x, depth)) {
            USES.iter()
                .for_each(|function| assert_fails(function(&chain), ErrorKind::Limit, words));
            let carried = scan(&chain, &x, |chain, _| Ok((tree::snapshot(chain)?, ())));
            assert_fails(carried, ErrorKind::Limit, words);
            // Rust's own drop would recurse.
            std::mem::forget(chain);
        }
    })
}

#[test]
fn the_innermost_transform_takes_the_deepest_tree() -> Result<()> {
    on_a_small_stack(|| {
        for wrapper in [SCAN, GRAD] {
            for kind in 0..3 {
                let core = |x: &Tensor| {
                    let chain = &chains(x, LIMIT)[kind];
                    let slope = grad(chain, |chain| tree::leaves(chain)[0].square())?;
                    Ok(tree::leaves(&slope).remove(0))
                };
                assert_eq!(values(&wrapped(&three(), MAX_NESTING - 1, wrapper, &core)?), [6.0]);
            }
        }
        Ok(())
    })
}
