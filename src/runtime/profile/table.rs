//! Printing a profile.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;

use super::{Profile, StepProfile};

/// The rows of a table that are shown before the rest are added up.
const MAX_ROWS: usize = 25;
/// Scopes are listed to this depth.
const MAX_DEPTH: usize = 4;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = time_of(&self.steps);
        let (backward, forward): (Vec<_>, Vec<_>) =
            self.steps.iter().partition(|step| step.is_backward);
        for (title, steps) in [("forward", forward), ("backward", backward)] {
            if !steps.is_empty() {
                write_steps(f, title, &steps, total)?;
            }
        }
        if self.steps.iter().any(|step| !step.scope.is_empty()) {
            write_scopes(f, &self.steps, total)?;
        }
        write!(f, "{:.3} ms in all", milliseconds(total))
    }
}

fn write_steps(
    f: &mut fmt::Formatter,
    title: &str,
    steps: &[&StepProfile],
    total: Duration,
) -> fmt::Result {
    let mut groups = IndexMap::<_, StepProfile>::new();
    for &step in steps {
        let group = groups.entry((step.kind, &step.ops, &step.shapes));
        group.and_modify(|group| group.add(step)).or_insert_with(|| step.clone());
    }
    let mut rows: Vec<_> = groups.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.time));
    let (shown, rest) = rows.split_at(rows.len().min(MAX_ROWS));
    let width = shown.iter().map(|row| shapes(row).len()).fold("shapes".len(), usize::max);

    writeln!(f, "{title}: {}", share(time_of(&rows), total).trim_start())?;
    writeln!(f, "  share    runs   ms a run  rate            kind       {:width$}  ops", "shapes")?;
    for row in shown {
        let rate = match row.flops {
            0 => format!("{:6.1} GB/s", row.gigabytes_per_second()),
            _ => format!("{:6.1} GFLOP/s", row.gigaflops_per_second()),
        };
        let (share, runs, each) =
            (share(row.time, total), row.runs, milliseconds(row.time) / row.runs.max(1) as f64);
        let (kind, shapes, ops) =
            (format!("{:?}", row.kind).to_lowercase(), shapes(row), row.ops.join(", "));
        writeln!(f, "{share}{runs:>8}{each:11.4}  {rate:<16}{kind:<11}{shapes:width$}  {ops}")?;
    }
    if !rest.is_empty() {
        writeln!(f, "{}  in {} smaller rows", share(time_of(rest), total), rest.len())?;
    }
    writeln!(f)
}

/// A scope's time includes that of the scopes within it.
fn write_scopes(f: &mut fmt::Formatter, steps: &[StepProfile], total: Duration) -> fmt::Result {
    let mut scopes = IndexMap::<&str, [Duration; 2]>::new();
    for step in steps {
        let ends = step.scope.match_indices('/').map(|(at, _)| at).chain([step.scope.len()]);
        for end in ends.take(MAX_DEPTH) {
            scopes.entry(&step.scope[..end]).or_default()[usize::from(step.is_backward)] +=
                step.time;
        }
    }
    scopes.sort_by_cached_key(|_, [forward, backward]| Reverse(*forward + *backward));
    writeln!(f, "scopes\n  share  forward  backward  scope")?;
    for (&scope, &[forward, backward]) in scopes.iter().take(2 * MAX_ROWS) {
        let [both, forward, backward] =
            [forward + backward, forward, backward].map(|time| share(time, total));
        let name = if scope.is_empty() { "(none)" } else { scope };
        writeln!(f, "{both}  {forward}   {backward}  {}", name.escape_debug())?;
    }
    if scopes.len() > 2 * MAX_ROWS {
        writeln!(f, "and {} smaller scopes", scopes.len() - 2 * MAX_ROWS)?;
    }
    writeln!(f)
}

fn shapes(step: &StepProfile) -> String {
    let shape = |sizes: &Vec<usize>| match &sizes[..] {
        [] => "1".into(),
        _ => Vec::from_iter(sizes.iter().map(usize::to_string)).join("x"),
    };
    Vec::from_iter(step.shapes.iter().map(shape)).join(", ")
}

fn time_of(steps: &[StepProfile]) -> Duration {
    steps.iter().map(|step| step.time).sum()
}

fn share(time: Duration, total: Duration) -> String {
    format!("{:6.1}%", 100.0 * time.as_secs_f64() / total.as_secs_f64().max(1e-9))
}

fn milliseconds(time: Duration) -> f64 {
    1e3 * time.as_secs_f64()
}
