//! Which values of a traced graph share storage, and where a call's sharing could be observed.
//!
//! A call's results must behave as fresh, whatever its body returns. Each is first taken to be so,
//! to find when it is read and written. It may then really share a storage as long as no write to
//! one sharer comes before a read of another.

use std::collections::HashMap;

use crate::{CallKind, Graph, Inst, Op, Value};

/// How a graph uses storage, once the clones that it needs are in.
pub(super) struct Aliasing {
    /// For each parameter, whether it is written.
    pub written: Vec<bool>,
    /// The results of calls that need a clone, and why.
    pub clones: HashMap<Value, String>,
    /// For each value, the one whose storage it lies in.
    storage: Vec<Value>,
    /// For each value, whether its elements may share storage with each other.
    repeats: Vec<bool>,
}

/// When a storage is used, if every call's results are fresh.
#[derive(Clone, Default)]
struct Uses {
    writes: Vec<usize>,
    last_read: usize,
}

/// The time of a read by the caller, or by a backward.
const AFTERWARDS: usize = usize::MAX;

impl Uses {
    /// Whether a write after `since` would be seen by a read of `other`, if they shared a storage.
    fn disturbs(&self, other: &Uses, since: usize) -> bool {
        self.writes.iter().any(|time| (since..other.last_read).contains(time))
    }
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
        let mut aliasing = Aliasing {
            written: graph.params().iter().map(|p| !uses[p.index()].writes.is_empty()).collect(),
            clones: HashMap::new(),
            storage: graph.values().collect(),
            repeats: vec![false; graph.value_count()],
        };
        let mut sharers = HashMap::new();
        for (position, (inst, body)) in graph.insts().iter().zip(&bodies).enumerate() {
            if let Some(body) = body {
                aliasing.call(inst, body, 2 * position + 2, &uses, &mut sharers);
            } else if inst.op.is_view() {
                let (result, x) = (inst.result().index(), inst.operands[0].index());
                aliasing.storage[result] = aliasing.storage[x];
                aliasing.repeats[result] =
                    aliasing.repeats[x] || matches!(inst.op, Op::Broadcast(_));
            }
        }
        aliasing
    }

    /// Lets each result of the call `inst`, which ends at `time`, share its storage or get a clone.
    fn call(
        &mut self,
        inst: &Inst,
        inner: &Aliasing,
        time: usize,
        uses: &[Uses],
        sharers: &mut HashMap<Value, Vec<Value>>,
    ) {
        let body = inst.op.body().expect("a traced call");
        // What each storage of the body is called out here, and how to describe it.
        let inputs = body.params().iter().zip(&inst.operands).enumerate();
        let mut known: HashMap<_, _> =
            inputs.map(|(n, (&param, &x))| (param, (x, "input", n))).collect();
        for (number, (&result, returned)) in inst.results.iter().zip(body.results()).enumerate() {
            let inner_storage = inner.storage[returned.index()];
            let twin = known.get(&inner_storage).copied();
            let own = &uses[result.index()];
            let repeats = inner.repeats[returned.index()]
                || twin.is_some_and(|(twin, ..)| self.repeats[twin.index()]);
            let storage = twin.map_or(result, |(twin, ..)| self.storage[twin.index()]);
            let others = sharers.entry(storage).or_insert_with(|| vec![storage]);
            let any = |test: &dyn Fn(&Uses) -> bool| others.iter().any(|x| test(&uses[x.index()]));

            let fault = match twin {
                Some((_, role, n)) if any(&|other| own.disturbs(other, time)) => Some(format!(
                    "it aliases {role} {n}, which is read after the output is written"
                )),
                Some((_, role, n)) if any(&|other| other.disturbs(own, time)) => Some(format!(
                    "it aliases {role} {n}, which is written before the output is read"
                )),
                _ if repeats && !own.writes.is_empty() => {
                    Some("it is expanded, and is written".into())
                }
                _ => None,
            };
            if let Some(fault) = fault {
                self.clones.insert(result, fault);
                continue;
            }
            others.extend(twin.map(|_| result));
            (self.storage[result.index()], self.repeats[result.index()]) = (storage, repeats);
            let is_output = matches!(&inst.op.as_call().expect("a call").kind,
                CallKind::Traced { outputs, .. } if number < *outputs || *outputs == 0);
            let role = if is_output { "output" } else { "saved result" };
            known.entry(inner_storage).or_insert((result, role, number));
        }
    }
}

/// Instruction `n` reads at the time `2n`, and writes at `2n + 1`. A call may also read after that.
fn uses(graph: &Graph, bodies: &[Option<Aliasing>]) -> Vec<Uses> {
    let roots = roots(graph);
    let mut uses = vec![Uses::default(); graph.value_count()];
    let mut reads: Vec<_> =
        graph.params().iter().chain(graph.results()).map(|&x| (x, AFTERWARDS)).collect();
    for (position, (inst, body)) in graph.insts().iter().zip(bodies).enumerate() {
        let mut write = |x: Value| uses[roots[x.index()].index()].writes.push(2 * position + 1);
        match (&inst.op, &inst.operands[..]) {
            (Op::Write, &[target, values]) => {
                write(target);
                reads.push((values, 2 * position));
            }
            (Op::Call(call), operands)
                if let (CallKind::Traced { saved, .. }, Some(body)) = (&call.kind, body) =>
            {
                operands.iter().zip(&body.written).filter(|x| *x.1).for_each(|(&x, _)| write(x));
                reads.extend(operands.iter().map(|&x| (x, 2 * position + 2)));
                let values = [operands, &inst.results].concat();
                reads.extend(saved.iter().map(|&at| (values[at], AFTERWARDS)));
            }
            (op, _) if op.is_view() => {}
            (_, operands) => reads.extend(operands.iter().map(|&x| (x, 2 * position))),
        }
    }
    for (value, time) in reads {
        let last_read = &mut uses[roots[value.index()].index()].last_read;
        *last_read = time.max(*last_read);
    }
    uses
}
