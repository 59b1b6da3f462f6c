//! Why one trace could not serve the call that another was made for.

use std::fmt::Display;

use super::signature::{LeafKey, Signature};

impl Signature {
    /// A phrase for each difference that keeps this signature from serving the call of `new`.
    pub fn changes_to(&self, new: &Signature) -> Vec<String> {
        if self.structure != new.structure || self.keys.len() != new.keys.len() {
            return self.static_changes(new);
        }
        let leaves = self.keys.iter().zip(&new.keys).zip(&new.names.leaves);
        let moved = change("the device", self.gpu.unwrap_or_default(), new.gpu.unwrap_or_default());
        let changes: Vec<_> =
            leaves.flat_map(|((old, new), name)| old.changes_to(new, name)).chain(moved).collect();
        if changes.is_empty() { self.size_changes(new) } else { changes }
    }

    /// After a length or a variant has changed, the paths no longer line up.
    fn static_changes(&self, new: &Signature) -> Vec<String> {
        let pairs = self
            .names
            .statics
            .iter()
            .zip(&new.names.statics)
            .take_while(|(old, new)| old.0 == new.0);
        let changes =
            pairs.filter_map(|((path, old), (_, new))| change(format_args!("`{path}`"), old, new));
        let changes: Vec<_> = changes.collect();
        if changes.is_empty() {
            vec!["the structure of the arguments changed".into()]
        } else {
            changes
        }
    }

    fn size_changes(&self, new: &Signature) -> Vec<String> {
        let (mut changes, mut values, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for ((old, now), name) in self.types.iter().zip(&new.types).zip(&new.names.leaves) {
            for (dim, (old, now)) in old.shape.iter().zip(&now.shape).enumerate() {
                let (subject, now) =
                    (format!("dim {dim} of `{name}`"), now.at(&new.examples).unwrap_or(0));
                match (old.as_var(), old.at(&values)) {
                    (_, None) => drop((values.push(now), owners.push(subject))),
                    (Some(symbol), Some(twin)) if twin != now => {
                        let owner = &owners[symbol.0 as usize];
                        changes.push(format!(
                            "{subject} was equal to {owner}, and is now {now} against {twin}"
                        ));
                    }
                    (_, Some(old)) => changes.extend(change(subject, old, now)),
                }
            }
        }
        values.extend(&new.examples[new.examples.len() - new.size_count..]);
        owners.extend(new.names.sizes.iter().map(|name| format!("`{name}`")));
        for guard in self.guards.iter().filter(|guard| !guard.holds(&values)) {
            let symbols = owners.iter().zip(self.examples.iter().zip(&values)).enumerate();
            let moved = symbols.filter_map(|(n, (owner, (old, now)))| {
                change(format_args!("s{n} ({owner})"), old, now)
            });
            changes.push(format!(
                "the guard {guard} no longer holds: {}",
                moved.collect::<Vec<_>>().join(", ")
            ));
        }
        if self.sharing != new.sharing {
            changes.push("which arguments share storage changed".into());
        }
        changes
    }
}

impl LeafKey {
    fn changes_to(&self, new: &LeafKey, name: &str) -> impl Iterator<Item = String> + use<> {
        let of = |what| format!("the {what} of `{name}`");
        let whether = |what| format!("whether `{name}` is {what}");
        let changes = [
            change(of("dtype"), self.dtype, new.dtype),
            change(of("rank"), self.rank, new.rank),
            change(of("layout"), &self.layout, &new.layout),
            change(whether("a number"), self.weak, new.weak),
            change(whether("frozen"), self.frozen, new.frozen),
            change(whether("unreached"), self.unreached, new.unreached),
            change(whether("writable"), self.fixed.is_none(), new.fixed.is_none()),
        ];
        changes.into_iter().flatten()
    }
}

fn change<T: Display + PartialEq>(subject: impl Display, old: T, new: T) -> Option<String> {
    (old != new).then(|| format!("{subject} changed from {old} to {new}"))
}
