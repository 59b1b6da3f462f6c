//! All that a run needs to go on, in one safetensors file. `README.md` gives the format.

use std::collections::BTreeMap;
use std::path::Path;

use cranegrad::safetensors::Archive;
use cranegrad::{Generator, Tensor, Tree};
use pretrained::Result;
use serde_json::Value;

use crate::config::Config;
use crate::step::State;
use crate::weights;

pub const FILE: &str = "checkpoint.safetensors";
const VERSION: i64 = 2;

#[derive(Tree)]
pub struct Run {
    pub state: State,
    pub random: Generator,
}

pub struct Checkpoint {
    pub steps_done: usize,
    /// A JSON object of whatever else decides the losses.
    pub settings: Value,
    pub run: Run,
}

impl Checkpoint {
    /// The file is replaced wholly or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let (mut archive, settings) =
            (Archive::of(&self.run)?, self.settings.to_string().into_bytes());
        archive.tensors.extend([
            ("version".into(), Tensor::from_slice(&[VERSION], [])?),
            ("steps_done".into(), Tensor::from_slice(&[self.steps_done as i64], [])?),
            ("settings".into(), Tensor::from_slice(&settings, [settings.len()])?),
        ]);
        Ok(archive.save(path)?)
    }

    /// Fails unless the file was saved with these `settings`.
    pub fn load(path: &Path, config: &Config, settings: Value) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::restore(Archive::load(path)?, config, settings);
        Ok(checkpoint.map_err(|cause| format!("{}: {cause}", path.display()))?)
    }

    fn restore(mut archive: Archive, config: &Config, settings: Value) -> Result<Checkpoint> {
        let version: i64 =
            archive.tensors.remove("version").ok_or("this is not a checkpoint")?.item()?;
        if !(1..=VERSION).contains(&version) {
            return Err(
                format!("its version is {version}, and only 1 to {VERSION} are read").into()
            );
        }
        let steps_done = take(&mut archive, "steps_done")?.item::<i64>()?;
        let steps_done = steps_done.try_into().map_err(|_| "`steps_done` is negative")?;
        let saved: Value =
            serde_json::from_slice(&take(&mut archive, "settings")?.to_vec::<u8>()?)?;
        // Read back from text as the saved ones were, so that floats compare equal.
        let current: BTreeMap<String, Value> = serde_json::from_str(&settings.to_string())?;
        if let Some((name, now)) = current.iter().find(|&(name, now)| saved[name] != *now) {
            return Err(format!("it was made with {name} {}, not {now}", saved[name]).into());
        }

        let like = Run { state: State::new(weights::zeros(config)?)?, random: Generator::new(0)? };
        if version == 1 {
            archive = named_by_path(archive, &like)?;
        }
        Ok(Checkpoint { steps_done, settings, run: archive.restore(&like)? })
    }
}

/// The tensors of version 1, under the names that they have now.
fn named_by_path(mut archive: Archive, like: &Run) -> Result<Archive> {
    let steps = take(&mut archive, "optimiser.0")?;
    let mut names = BTreeMap::from([
        ("random.0".into(), "random.key".into()),
        ("random.1".into(), "random.draws".into()),
    ]);
    for (number, weight) in like.state.weights.keys().enumerate() {
        names.insert(weight.clone(), format!("state.weights.{weight}"));
        for (offset, moment) in [(1, "mean"), (2, "square")] {
            let name = format!("state.optimiser.moments.{weight}.{moment}");
            names.insert(format!("optimiser.{}", 2 * number + offset), name);
        }
        archive.tensors.insert(format!("state.optimiser.steps.{weight}"), steps.clone());
    }
    Ok(archive.renamed(|name| names.remove(name).or_else(|| Some(name.into())))?)
}

fn take(archive: &mut Archive, name: &str) -> Result<Tensor> {
    Ok(archive.tensors.remove(name).ok_or_else(|| format!("`{name}` is missing"))?)
}
