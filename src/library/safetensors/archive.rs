//! Trees in files, by their paths.

use std::collections::BTreeMap;
use std::path::Path;

use super::load::read_file;
use super::save::write_file;
use super::shards;
use crate::error::{Result, ensure, error};
use crate::tensor::tree::{self, Visitor};
use crate::{Size, Tensor, Tree};

/// Saves each tensor and each [`Size`] of `tree` under its [path](crate::tree), as [`save`](super::save) does. An
/// optimiser's state is named after its parameters. Structure, such as a `bool` or a static field, is not saved.
///
/// ```
/// use cranegrad::nn::Linear;
/// use cranegrad::optim::AdamW;
/// use cranegrad::safetensors::{load_tree, save_tree};
/// use cranegrad::{DType, Generator, Result, Tree};
///
/// #[derive(Tree)]
/// struct Run {
///     model: Linear,
///     optimiser: AdamW,
///     random: Generator,
/// }
///
/// let start = |seed| -> Result<Run> {
///     let random = Generator::new(seed)?;
///     let model = Linear::new(2, 2, DType::F32, &random)?;
///     Ok(Run { optimiser: AdamW::new(&model, Default::default())?, model, random })
/// };
/// let (run, path) = (start(1)?, std::env::temp_dir().join(format!("run-{}.safetensors", std::process::id())));
/// save_tree(&path, &run)?;
/// let resumed = load_tree(&path, &start(2)?)?;
/// assert_eq!(resumed.model.weight.to_vec::<f32>()?, run.model.weight.to_vec::<f32>()?);
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn save_tree(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    Archive::of(tree)?.save(path)
}

/// A tree like `like`, with the tensors of the file at `path`: see [`Archive::restore`].
pub fn load_tree<T: Tree>(path: impl AsRef<Path>, like: &T) -> Result<T> {
    let restored = Archive::load(&path)?.restore(like);
    restored.map_err(|error| error.in_op("safetensors::load_tree", [path.as_ref().display()]))
}

/// What a file holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Archive {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, Tensor>,
    /// Text of your own. The keys `format` and `cranegrad_format_version` are reserved.
    pub metadata: BTreeMap<String, String>,
}

/// A tensor of a tree, and what it is stored as: itself, or each of its elements under a name of its own.
struct Entry {
    leaf: Tensor,
    parts: Vec<(String, Tensor)>,
    is_whole: bool,
}

impl Archive {
    /// The tensors of `tree`, by their paths.
    pub fn of(tree: &impl Tree) -> Result<Archive> {
        let parts = entries(tree)?.into_iter().flat_map(|entry| entry.parts);
        Archive::default().with_tensors(parts)
    }

    /// What the file at `path` holds, as [`load`](super::load) reads it.
    pub fn load(path: impl AsRef<Path>) -> Result<Archive> {
        let path = path.as_ref();
        let is_index = path.extension().is_some_and(|extension| extension == "json");
        let archive = if is_index { shards::read(path) } else { read_file(path) };
        archive.map_err(|error| error.within("safetensors::load", [path.display()]))
    }

    /// Writes one file, as [`save`](super::save) does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_file(path, self.tensors.clone().into_iter().collect(), &self.metadata)
            .map_err(|error| error.within("safetensors::save", [path.display()]))
    }

    /// Writes files of at most `shard_bytes` of data, or of one tensor, and then their index, as the Hugging
    /// Face hub has them. `index` ends in `.safetensors.index.json`. No file may be there yet, since several
    /// cannot be replaced at once.
    pub fn save_sharded(&self, index: impl AsRef<Path>, shard_bytes: u64) -> Result<()> {
        let index = index.as_ref();
        shards::write(self, index, shard_bytes)
            .map_err(|error| error.within("safetensors::save", [index.display()]))
    }

    /// Each tensor under the name that `rename` gives it, and without those that get none.
    pub fn renamed(self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<Archive> {
        let tensors =
            self.tensors.into_iter().filter_map(|(name, tensor)| Some((rename(&name)?, tensor)));
        Archive { metadata: self.metadata, ..Archive::default() }.with_tensors(tensors)
    }

    /// A tree like `like`, with the tensor that is named by each path. Floats are converted to the dtypes of
    /// `like`, and each tensor gets its device, and is frozen or a leaf of the tape if that one is.
    ///
    /// It is a [`Format`](crate::ErrorKind::Format) error, which lists them all, if a tensor is missing, is
    /// left over, or has another shape or kind of dtype. To load only some, add them to [`Archive::of`] `like`.
    pub fn restore<T: Tree>(mut self, like: &T) -> Result<T> {
        let (mut faults, mut leaves) = (Vec::new(), Vec::new());
        for Entry { leaf, parts, is_whole } in entries(like)? {
            let take = |(name, like): &(String, Tensor)| {
                self.take(name, like).map_err(|fault| faults.push(fault)).ok()
            };
            let found: Vec<_> = parts.iter().filter_map(take).collect();
            if faults.is_empty() {
                let whole =
                    if is_whole { found[0].to(leaf.dtype())? } else { Tensor::stack(found, 0)? };
                leaves.push(in_place_of(&leaf, whole)?);
            }
        }
        faults.extend(self.tensors.keys().map(|name| format!("`{name}` is extra")));
        ensure!(faults.is_empty(), Format, "{}", faults.join("; "));
        let sizes = leaves.split_off(tree::leaves(like).len());
        let sizes =
            sizes.iter().map(|size| size.item::<i64>().map(Size::from)).collect::<Result<_>>()?;
        tree::with_parts(like, leaves, sizes)
    }

    fn take(&mut self, name: &str, like: &Tensor) -> Result<Tensor, String> {
        let found = self.tensors.remove(name).ok_or_else(|| format!("`{name}` is missing"))?;
        let converts =
            found.dtype() == like.dtype() || (found.dtype().is_float() && like.dtype().is_float());
        match converts && found.shape() == like.shape() {
            true => Ok(found),
            false => Err(format!("`{name}` is {}, not {}", found.describe(), like.describe())),
        }
    }

    pub(super) fn with_tensors(
        mut self,
        tensors: impl IntoIterator<Item = (String, Tensor)>,
    ) -> Result<Archive> {
        for (name, tensor) in tensors {
            if self.tensors.insert(name.clone(), tensor).is_some() {
                return Err(error!(Argument, "two tensors have the name `{name}`"));
            }
        }
        Ok(self)
    }
}

fn in_place_of(leaf: &Tensor, loaded: Tensor) -> Result<Tensor> {
    let placed = loaded.beside(leaf)?;
    Ok(if leaf.leaf().is_some() { placed.with_grad()? } else { placed }.marked_like(leaf))
}

/// Those of the tensors, and then of the sizes, each as an `i64`.
fn entries(tree: &impl Tree) -> Result<Vec<Entry>> {
    let visitor = Visitor::naming(|visitor| tree.visit(visitor));
    visitor.check_depth()?;
    let names = visitor.names.unwrap_or_default();
    let entry = |(number, (path, leaf)): (usize, (String, Tensor))| {
        let elements = names.elements.iter().find(|own| own.0 == number && !own.1.is_empty());
        let parts = match elements {
            Some((_, names)) => {
                let path_of =
                    |name: &String| format!("{path}.{name}").trim_end_matches('.').to_owned();
                names.iter().map(path_of).zip(leaf.unbind(0)?).collect()
            }
            None => vec![(path, leaf.clone())],
        };
        Ok(Entry { leaf, parts, is_whole: elements.is_none() })
    };
    let sizes = visitor.sizes.iter().map(|size| Tensor::from_slice(&[size.get()], [0_usize; 0]));
    let leaves = visitor.leaves.into_iter().chain(sizes.collect::<Result<Vec<_>>>()?);
    names
        .dotted_leaves
        .iter()
        .chain(&names.dotted_sizes)
        .cloned()
        .zip(leaves)
        .enumerate()
        .map(entry)
        .collect()
}
