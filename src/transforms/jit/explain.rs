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

    /// The static values that changed, up to the first new length or variant, after which paths differ.
    fn static_changes(&self, new: &Signature) -> Vec<String> {
        let pairs = self.names.statics.iter().zip(&new.names.statics);
        let pairs = pairs.take_while(|(old, new)| old.0 == new.0);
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
        let mut names = Vec::new();
        for (key, name) in self.keys.iter().zip(&self.names.leaves) {
            names.extend((0..key.rank).map(|dim| format!("dim {dim} of `{name}`")));
        }
        names.extend(self.names.sizes.iter().map(|name| format!("`{name}`")));
        let numbers = new.pattern.sizes().map(|size| size.at(&new.examples).unwrap_or(0));
        let (mut changes, values) = self.pattern.explain(&numbers.collect::<Vec<_>>(), &names);
        for guard in self.guards.iter().filter(|guard| !guard.holds(&values)) {
            let moved =
                self.examples.iter().zip(&values).enumerate().filter_map(|(n, (old, now))| {
                    change(format_args!("s{n} ({})", names[self.pattern.first_use(n)]), old, now)
                });
            let moved = moved.collect::<Vec<_>>().join(", ");
            changes.push(format!("the guard {guard} no longer holds: {moved}"));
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
