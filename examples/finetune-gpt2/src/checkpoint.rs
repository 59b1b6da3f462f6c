//! All that a run needs to go on, in one safetensors file. `README.md` gives the format.

use std::collections::BTreeMap;
use std::path::Path;

use cranegrad::optim::AdamW;
use cranegrad::{DType, Generator, Tensor, Tree, safetensors, tree};
use serde_json::Value;

use crate::config::Config;
use crate::step::State;
use crate::{Result, weights};

pub const FILE: &str = "checkpoint.safetensors";
const VERSION: i64 = 1;

type Stored = BTreeMap<String, Tensor>;

pub struct Checkpoint {
    pub steps_done: usize,
    /// A JSON object of whatever else decides the losses.
    pub settings: Value,
    pub state: State,
    pub random: Generator,
}

impl Checkpoint {
    /// `safetensors::save` replaces the file wholly or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let settings = self.settings.to_string().into_bytes();
        let mut stored = Stored::from([
            ("version".into(), Tensor::from_slice(&[VERSION], [])?),
            ("steps_done".into(), Tensor::from_slice(&[self.steps_done as i64], [])?),
            ("settings".into(), Tensor::from_slice(&settings, [settings.len()])?),
        ]);
        stored.extend(numbered("optimiser", &with_one_count(&self.state.optimiser)?));
        stored.extend(numbered("random", &self.random));
        stored.extend(self.state.weights.clone());
        Ok(safetensors::save(path, stored)?)
    }

    /// Fails unless the file was saved with these `settings`.
    pub fn load(path: &Path, config: &Config, settings: Value) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::restore(safetensors::load(path)?, config, settings);
        Ok(checkpoint.map_err(|cause| format!("{}: {cause}", path.display()))?)
    }

    fn restore(mut stored: Stored, config: &Config, settings: Value) -> Result<Checkpoint> {
        let version: i64 = stored.remove("version").ok_or("this is not a checkpoint")?.item()?;
        if version != VERSION {
            return Err(format!("its version is {version}, and only {VERSION} is read").into());
        }
        let steps_done = take(&mut stored, "steps_done")?.item::<i64>()?;
        let steps_done = steps_done.try_into().map_err(|_| "`steps_done` is negative")?;
        let saved: Value = serde_json::from_slice(&take(&mut stored, "settings")?.to_vec::<u8>()?)?;
        // Read back from text as the saved ones were, so that floats compare equal.
        let current: BTreeMap<String, Value> = serde_json::from_str(&settings.to_string())?;
        if let Some((name, now)) = current.iter().find(|&(name, now)| saved[name] != *now) {
            return Err(format!("it was made with {name} {}, not {now}", saved[name]).into());
        }

        let is_numbered =
            |name: &str| name.starts_with("optimiser.") || name.starts_with("random.");
        let (mut leaves, weights) = stored.into_iter().partition(|(name, _)| is_numbered(name));
        let mut state = State::new(weights::select(weights, config)?)?;
        state.optimiser = refilled("optimiser", &with_one_count(&state.optimiser)?, &mut leaves)?;
        let random = refilled("random", &Generator::new(0)?, &mut leaves)?;
        Ok(Checkpoint { steps_done, settings, state, random })
    }
}

/// Every step reaches every weight, so the file has one count of steps for them all.
fn with_one_count(optimiser: &AdamW) -> cranegrad::Result<AdamW> {
    tree::map(optimiser, |leaf| match (leaf.dtype(), leaf.rank()) {
        (DType::I64, 1) => leaf.select(0, 0),
        _ => Ok(leaf.clone()),
    })
}

fn numbered(part: &str, tree: &impl Tree) -> impl Iterator<Item = (String, Tensor)> {
    let leaves = tree::leaves(tree).into_iter().enumerate();
    leaves.map(move |(number, leaf)| (format!("{part}.{number}"), leaf))
}

/// A tree like `template`, whose leaves are taken from `stored`.
fn refilled<T: Tree>(part: &str, template: &T, stored: &mut Stored) -> Result<T> {
    let mut leaves = Vec::new();
    for (name, like) in numbered(part, template) {
        let leaf = take(stored, &name)?;
        if (leaf.dtype(), leaf.shape()) != (like.dtype(), like.shape()) {
            return Err(format!("`{name}` is {leaf:?}, not {like:?}").into());
        }
        leaves.push(leaf);
    }
    let mut leaves = leaves.into_iter();
    Ok(tree::map(template, |_| Ok(leaves.next().expect("one was taken for each leaf")))?)
}

fn take(stored: &mut Stored, name: &str) -> Result<Tensor> {
    Ok(stored.remove(name).ok_or_else(|| format!("`{name}` is missing"))?)
}
