//! Which values of a traced graph share storage, and where a call's sharing could be observed.
//!
//! A call's results must behave as fresh, whatever its body returns. Each is first taken to be so,
//! to find when it is read and written. It may then really share a storage as long as no write to
//! one sharer comes before a read of another.
//!
//! Once the clones are in, no more may be asked for: that is how `functionalise` checks its input.

use std::collections::{BTreeSet, HashMap};

use crate::{CallKind, Graph, Inst, Op, Value};

/// How a graph uses storage, once the clones that it needs are in.
pub(super) struct Aliasing {
    /// The positions of the parameters that are written.
    pub written: Vec<usize>,
    /// The results of calls that need a clone, and why.
    pub clones: HashMap<Value, String>,
    /// For each value, the one whose storage it lies in.
    storage: Vec<Value>,
    /// For each value, whether its elements may share storage with each other.
    repeats: Vec<bool>,
    /// For each root, when it and its views are used.
    uses: Vec<Uses>,
    /// For each storage, the uses of itself and of the results of calls that have been let into it.
    shared: HashMap<Value, Uses>,
}

/// A place in a graph's run: an instruction's position, and how far that has come.
type Time = (usize, Phase);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Reading,
    Writing,
    /// A call may read an operand after it has written another.
    Returning,
}

/// The time of a read by the caller, or by a backward.
const AFTERWARDS: Time = (usize::MAX, Phase::Reading);

#[derive(Clone, Default)]
struct Uses {
    writes: BTreeSet<Time>,
    last_read: Time,
}

impl Uses {
    /// Whether a write after `since` would be seen by a read of `other`, if they shared a storage.
    fn disturbs(&self, other: &Uses, since: Time) -> bool {
        self.writes.range(since..).next().is_some_and(|&time| time < other.last_read)
    }

    fn add(&mut self, other: &Uses) {
        self.writes.extend(&other.writes);
        self.last_read = self.last_read.max(other.last_read);
    }
}

/// An operand or an earlier result of a call, in whose storage a result lies.
struct Host {
    value: Value,
    /// Such as `input 0`.
    name: String,
    /// Whether a view of that storage may be expanded, though the body cannot see it.
    repeats: bool,
}

/// For each value, the one that it is a view of, or itself.
pub(super) fn roots(graph: &Graph) -> Vec<Value> {
    let mut roots: Vec<_> = graph.values().collect();
    for inst in graph.insts().iter().filter(|inst| inst.op.is_view()) {
        roots[inst.result().index()] = roots[inst.operands[0].index()];
    }
    roots
}

impl Aliasing {
    pub fn of(graph: &Graph) -> Aliasing {
        let bodies: Vec<_> =
            graph.insts().iter().map(|inst| inst.op.body().map(Aliasing::of)).collect();
        let uses = uses(graph, &bodies);
        let is_written = |&at: &usize| !uses[graph.params()[at].index()].writes.is_empty();
        let mut aliasing = Aliasing {
            written: (0..graph.params().len()).filter(is_written).collect(),
            clones: HashMap::new(),
            storage: graph.values().collect(),
            repeats: vec![false; graph.value_count()],
            uses,
            shared: HashMap::new(),
        };
        for (position, (inst, body)) in graph.insts().iter().zip(&bodies).enumerate() {
            if let Some(body) = body {
                aliasing.call(inst, body, (position, Phase::Returning));
            } else if inst.op.is_view() {
                let (result, x) = (inst.result(), inst.operands[0]);
                let expands = matches!(inst.op, Op::Broadcast(_))
                    && graph.ty(result).numel() != graph.ty(x).numel();
                aliasing.storage[result.index()] = aliasing.storage[x.index()];
                aliasing.repeats[result.index()] = aliasing.repeats[x.index()] || expands;
            }
        }
        aliasing
    }

    /// Lets each result of the call `inst`, which ends at `time`, share its storage or get a clone.
    fn call(&mut self, inst: &Inst, inner: &Aliasing, time: Time) {
        let body = inst.op.body().expect("a traced call");
        let inner_storage = |output: usize| inner.storage[body.results()[output].index()];
        let saved_results = saved(inst).iter().filter_map(|at| at.checked_sub(inst.operands.len()));

        // By the storages of the body.
        let mut hosts = HashMap::new();
        for (input, (&param, &value)) in body.params().iter().zip(&inst.operands).enumerate() {
            let repeats = self.repeats[value.index()];
            hosts.insert(param, Host { value, name: format!("input {input}"), repeats });
        }
        for (output, (&result, returned)) in inst.results.iter().zip(body.results()).enumerate() {
            let host = hosts.get(&inner_storage(output));
            let is_written = !self.uses[result.index()].writes.is_empty();
            let repeats = inner.repeats[returned.index()] || host.is_some_and(|host| host.repeats);
            // Backward reads the call's own result, never its clone, so the writer has to move out.
            let aliases_saved = (saved_results.clone())
                .any(|other| other != output && inner_storage(other) == inner_storage(output));

            let fault = match host.and_then(|host| self.conflict(result, host, time)) {
                None if is_written && repeats => Some("it is expanded, and is written".into()),
                None if is_written && aliases_saved => {
                    Some("it aliases a saved value, and is written".into())
                }
                conflict => conflict,
            };
            if let Some(fault) = fault {
                self.clones.insert(result, fault);
                continue;
            }
            self.repeats[result.index()] = repeats;
            if let Some(host) = host {
                let storage = self.storage[host.value.index()];
                self.storage[result.index()] = storage;
                let first = || self.uses[storage.index()].clone();
                self.shared.entry(storage).or_insert_with(first).add(&self.uses[result.index()]);
            } else {
                let host = Host { value: result, name: format!("output {output}"), repeats: false };
                hosts.insert(inner_storage(output), host);
            }
        }
    }

    /// How it would show if `result` lay in the storage of `host` from the time `since`.
    fn conflict(&self, result: Value, host: &Host, since: Time) -> Option<String> {
        let (own, storage) = (&self.uses[result.index()], self.storage[host.value.index()]);
        let others = self.shared.get(&storage).unwrap_or(&self.uses[storage.index()]);
        let what = if own.disturbs(others, since) {
            "read after the output is written"
        } else if others.disturbs(own, since) {
            "written before the output is read"
        } else {
            return None;
        };
        Some(format!("it aliases {}, which is {what}", host.name))
    }
}

/// The positions of what `inst` saves for its backward, among its operands and then its results.
fn saved(inst: &Inst) -> &[usize] {
    match inst.op.as_call().map(|call| &call.kind) {
        Some(CallKind::Traced { saved, .. }) => saved,
        _ => &[],
    }
}

/// For each root, when it is used, if every call's results are fresh.
fn uses(graph: &Graph, bodies: &[Option<Aliasing>]) -> Vec<Uses> {
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    reads.extend(graph.params().iter().chain(graph.results()).map(|&x| (x, AFTERWARDS)));
    for (position, (inst, body)) in graph.insts().iter().zip(bodies).enumerate() {
        let operands = &inst.operands[..];
        if let Some(body) = body {
            let time = (position, Phase::Writing);
            writes.extend(body.written.iter().map(|&at| (operands[at], time)));
            reads.extend(operands.iter().map(|&x| (x, (position, Phase::Returning))));
            let saved = saved(inst).iter().filter_map(|&at| operands.get(at));
            reads.extend(saved.map(|&x| (x, AFTERWARDS)));
        } else if let (Op::Write, &[target, values]) = (&inst.op, operands) {
            reads.push((values, (position, Phase::Reading)));
            writes.push((target, (position, Phase::Writing)));
        } else if !inst.op.is_view() {
            reads.extend(operands.iter().map(|&x| (x, (position, Phase::Reading))));
        }
    }

    let (roots, mut uses) = (roots(graph), vec![Uses::default(); graph.value_count()]);
    for (value, time) in writes {
        uses[roots[value.index()].index()].writes.insert(time);
    }
    for (value, time) in reads {
        let last_read = &mut uses[roots[value.index()].index()].last_read;
        *last_read = time.max(*last_read);
    }
    uses
}
