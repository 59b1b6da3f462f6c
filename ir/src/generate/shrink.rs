//! Trying a property on a generated program, and making a program that lacks it small.
//!
//! Shrinking edits the generator's choices, and then only takes parts of the graph away. So what
//! comes out still keeps its flavour's promise, and a correct implementation still passes on it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::program::with_every_copy;
use super::{Choices, Fault, Options, Program};
use crate::{Builder, Inst, TypeError};

/// How often a property is tried while its failure shrinks.
const MAX_TRIALS: usize = 1500;

/// A small program that lacks a property. It prints as that program's file, after the cause.
#[derive(Clone, thiserror::Error)]
#[error("; fails: {}\n{program}", cause.replace('\n', "\n;   "))]
#[non_exhaustive]
pub struct Failure {
    /// The program.
    pub program: Box<Program>,
    /// What the property said of it, or its panic.
    pub cause: String,
}

/// A test that returns an error prints it with `Debug`, so this shows the file too.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

/// Tries `property` on the program that `choices` lead to. If it fails or panics, this gives the
/// smallest program that was found to do so.
pub fn search(
    choices: Choices,
    options: &Options,
    property: impl Fn(&Program) -> Result<(), Fault>,
) -> Result<(), Failure> {
    let (program, record) = recorded(choices, options);
    let Some(failure) = attempt(program, &property) else { return Ok(()) };
    let mut shrinker = Shrinker { failure, property: &property, trials_left: MAX_TRIALS };
    shrinker.edit_choices(record, options);
    shrinker.trials_left = MAX_TRIALS;
    while shrinker.cut_graph() {}
    Err(shrinker.failure)
}

fn recorded(mut choices: Choices, options: &Options) -> (Program, Vec<usize>) {
    choices.record = Some(Vec::new());
    (Program::generate(&mut choices, options), choices.record.unwrap_or_default())
}

type Property<'a> = dyn Fn(&Program) -> Result<(), Fault> + 'a;

fn attempt(program: Program, property: &Property) -> Option<Failure> {
    let cause = match catch_unwind(AssertUnwindSafe(|| property(&program))) {
        Ok(outcome) => outcome.err()?.to_string(),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref().copied()).unwrap_or("no message");
            format!("panic: {message}")
        }
    };
    Some(Failure { program: Box::new(program), cause })
}

/// About how much there is to read: a line is worth several elements.
fn weight(program: &Program) -> usize {
    let elements: usize = program.inputs.iter().map(|input| input.elements().len()).sum();
    let lines = program.graph.to_string().lines().count();
    8 * (lines + program.inputs.len()) + program.tolerances.len() + elements
}

struct Shrinker<'a> {
    failure: Failure,
    property: &'a Property<'a>,
    trials_left: usize,
}

impl Shrinker<'_> {
    /// Takes `program` as the failure, if it is a smaller one.
    fn offer(&mut self, program: Program) -> bool {
        if self.trials_left == 0 || weight(&program) >= weight(&self.failure.program) {
            return false;
        }
        self.trials_left -= 1;
        let Some(failure) = attempt(program, self.property) else { return false };
        self.failure = failure;
        true
    }

    fn edit_choices(&mut self, mut record: Vec<usize>, options: &Options) {
        let (mut at, mut last_success) = (0, None);
        // The search goes round the record until a whole round has found nothing.
        while self.trials_left > 0 && last_success != Some(at) {
            let found = simpler(&record, at).into_iter().find_map(|edited| {
                let (program, record) = recorded(Choices::replay(edited), options);
                self.offer(program).then_some(record)
            });
            match found {
                Some(shorter) => (record, last_success) = (shorter, None),
                None => (last_success, at) = (last_success.or(Some(at)), at + 1),
            }
            at %= record.len();
        }
    }

    /// Takes a result or an instruction away from the failure, and says whether one could go.
    fn cut_graph(&mut self) -> bool {
        let program = self.failure.program.clone();
        let results =
            (0..program.tolerances.len()).filter_map(|result| without_result(&program, result));
        let insts =
            (0..program.graph.insts().len()).rev().filter_map(|at| without_inst(&program, at));
        results.chain(insts).any(|smaller| self.offer(smaller))
    }
}

/// `record`, with choices from `at` on left out, or with a lower one there. A lower choice may lead
/// to fewer further ones, so those are left out too.
fn simpler(record: &[usize], at: usize) -> Vec<Vec<usize>> {
    let spliced = |new: &[usize], old: usize| {
        [&record[..at], new, record.get(at + old..).unwrap_or_default()].concat()
    };
    let lower = [0, record[at] / 2, record[at].saturating_sub(1)]
        .into_iter()
        .filter(|&choice| choice < record[at]);
    let lowered = lower.map(|choice| spliced(&[choice], 1));
    let zeroed = [(1, 2), (2, 2), (2, 3), (1, 3)].map(|(zeros, old)| spliced(&vec![0; zeros], old));
    lowered.chain(zeroed).chain([8, 4, 3, 2, 1].map(|old| spliced(&[], old))).collect()
}

fn without_result(program: &Program, result: usize) -> Option<Program> {
    let (mut smaller, mut results) = (program.clone(), program.graph.results().to_vec());
    results.remove(result);
    smaller.tolerances.remove(result);
    smaller.graph = smaller.graph.with_results(results);
    rebuilt(&smaller, None).ok()
}

/// `program`, with inputs for what the instruction at this position gave.
fn without_inst(program: &Program, at: usize) -> Option<Program> {
    let (graph, mut smaller) = (&program.graph, program.clone());
    let mut prefix = graph.clone().with_results(graph.insts()[at].results.clone());
    prefix.insts.truncate(at + 1);
    let prefix = with_every_copy(&prefix).ok()?;
    let given = crate::interpret_with_sizes(&prefix, &program.inputs, &program.sizes).ok()?;
    smaller.inputs.extend(given);
    rebuilt(&smaller, Some(at)).ok()
}

/// `program` without what nothing needs. The results of the instruction at `dropped` become parameters,
/// whose inputs come last.
fn rebuilt(program: &Program, dropped: Option<usize>) -> Result<Program, TypeError> {
    let graph = &program.graph;
    let dropped = dropped.map(|at| &graph.insts()[at]);
    let is_dropped = |inst: &Inst| dropped.is_some_and(|dropped| std::ptr::eq(dropped, inst));
    let mut is_live = vec![false; graph.value_count()];
    graph.results().iter().for_each(|x| is_live[x.index()] = true);
    let mut kept = Vec::new();
    for inst in graph.insts().iter().rev().filter(|inst| !is_dropped(inst)) {
        if inst.op.has_effects() || inst.results.iter().any(|x| is_live[x.index()]) {
            inst.operands.iter().for_each(|x| is_live[x.index()] = true);
            kept.push(inst);
        }
    }

    let (mut b, mut inputs) = (Builder::new(), Vec::new());
    let mut copies = vec![None; graph.value_count()];
    let params = graph.params().iter().chain(dropped.into_iter().flat_map(|inst| &inst.results));
    for (&param, input) in params.zip(&program.inputs).filter(|(x, _)| is_live[x.index()]) {
        copies[param.index()] = Some(b.param(graph.ty(param).clone()));
        inputs.push(input.clone());
    }
    kept.into_iter().rev().try_for_each(|inst| b.copy(inst, &mut copies))?;
    let graph = b.finish(graph.results().iter().map(|x| copies[x.index()].expect("it is live")));
    Ok(Program { graph, inputs, ..program.clone() })
}
