//! Trying a property on a generated program, and making a program that lacks it small.
//!
//! [`search`] edits the generator's choices, and then only takes parts of the graph away. So what
//! comes out still keeps its flavour's promise, and a correct implementation still passes on it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::part::Part;
use super::program::with_every_copy;
use super::{Choices, Fault, Flavour, Options, Program, Template};
use crate::passes::needed_for;
use crate::{Graph, Literal, Scalar, Value, interpret_with_sizes};

/// How often a property is tried while its failure shrinks.
const MAX_TRIALS: usize = 1500;

/// A small program that lacks a property. It prints as that program's file, after the cause.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// The program. Its graph is empty if no program is at fault, as when a pass never fired.
    pub program: Box<Program>,
    /// What the property said of it, or its panic.
    pub cause: String,
}

impl Failure {
    pub(super) fn without_program(cause: String) -> Failure {
        let program = Program::new(Graph::default(), Flavour::Exact, Vec::new());
        Failure { program: Box::new(program), cause }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "; fails: {}", self.cause.replace('\n', "\n;   "))?;
        if self.program.graph == Graph::default() { Ok(()) } else { write!(f, "{}", self.program) }
    }
}

impl std::error::Error for Failure {}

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

/// The smallest program that is found to fail as the functional one of `failure` does. Any inputs
/// suit that, so smaller sizes and plainer elements are tried too.
pub(super) fn shrink_at_edges(failure: Failure, property: &Property) -> Failure {
    let mut shrinker = Shrinker { failure, property, trials_left: MAX_TRIALS };
    let whole = shrinker.failure.program.clone();
    for &result in whole.graph.results() {
        let alone = part(&whole, &[result], |_| true);
        if alone.is_some_and(|alone| shrinker.offer(alone.judged_as(whole.flavour))) {
            break;
        }
    }
    while shrinker.cut_graph() {}
    shrinker.trials_left = MAX_TRIALS;
    shrinker.reduce_sizes();
    shrinker.trials_left = MAX_TRIALS;
    while shrinker.cut_graph() {}
    shrinker.clear_elements();
    shrinker.failure
}

fn recorded(mut choices: Choices, options: &Options) -> (Program, Vec<usize>) {
    choices.record = Some(Vec::new());
    (Program::generate(&mut choices, options), choices.record.unwrap_or_default())
}

pub(super) type Property<'a> = dyn Fn(&Program) -> Result<(), Fault> + 'a;

pub(super) fn attempt(program: Program, property: &Property) -> Option<Failure> {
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

/// About how much there is to read: a line is worth several elements, and a zero is half a one.
fn weight(program: &Program) -> usize {
    let elements = program.inputs.iter().flat_map(Literal::elements);
    let elements: usize = elements.map(|x| 1 + usize::from(x.to_f64().to_bits() != 0)).sum();
    let lines = program.graph.to_string().lines().count();
    let dims: usize = program.inputs.iter().map(|input| input.dims().len()).sum();
    16 * (lines + program.inputs.len()) + dims + program.tolerances.len() + elements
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
        let ends = (0..program.graph.insts().len()).filter_map(|at| ending_at(&program, at));
        results.chain(ends).chain(insts).any(|smaller| self.offer(smaller))
    }

    /// Tries the graph with smaller sizes, on elements that are taken from its present inputs.
    fn reduce_sizes(&mut self) {
        let choices = &mut Choices::from_seed(0);
        for _ in 0..MAX_TRIALS {
            let Program { graph, sizes, inputs, flavour, .. } = &*self.failure.program.clone();
            let smaller = Template::at_edges(graph.clone(), sizes.clone()).smaller(choices);
            let Some(mut smaller) = smaller.and_then(|own| own.draw_if_legal(choices)) else {
                continue;
            };
            // Elementwise work fails on the same elements wherever they are, if they stay together.
            let start = choices.below(1 << 20);
            for (new, old) in
                smaller.inputs.iter_mut().zip(inputs).filter(|_| !start.is_multiple_of(4))
            {
                let (count, old) = (new.elements().len(), old.elements());
                let taken =
                    old.iter().copied().cycle().skip(start / 4 % old.len().max(1)).take(count);
                *new = Literal::new(new.dtype(), new.dims(), taken).unwrap_or_else(|_| new.clone());
            }
            self.offer(smaller.judged_as(*flavour));
        }
    }

    /// Makes zeros of the elements that the failure does not need.
    fn clear_elements(&mut self) {
        for input in 0..self.failure.program.inputs.len() {
            for at in 0..self.failure.program.inputs[input].elements().len().min(MAX_TRIALS) {
                let mut plainer = (*self.failure.program).clone();
                let old = &plainer.inputs[input];
                let mut elements = old.elements().to_vec();
                elements[at] = Scalar::Int(0);
                let new = Literal::new(old.dtype(), old.dims(), elements);
                plainer.inputs[input] = new.expect("it has as many elements");
                self.offer(plainer);
            }
        }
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
    let (mut results, mut tolerances) =
        (program.graph.results().to_vec(), program.tolerances.clone());
    results.remove(result);
    tolerances.remove(result);
    Some(Program { tolerances, ..part(program, &results, |_| true)? })
}

/// An edge `program` that gives only what the instruction at this position does. The other flavours
/// have a tolerance only for their own results.
fn ending_at(program: &Program, at: usize) -> Option<Program> {
    let inst = Some(&program.graph.insts()[at]).filter(|_| program.flavour == Flavour::Edge)?;
    Some(part(program, &inst.results, |position| position <= at)?.judged_as(Flavour::Edge))
}

/// `program`, with inputs for what the instruction at this position gave.
fn without_inst(program: &Program, at: usize) -> Option<Program> {
    part(program, program.graph.results(), |position| position != at)
}

/// A [`Part`] of `program`, on the values that its parameters had in the whole.
fn part(program: &Program, results: &[Value], is_kept: impl Fn(usize) -> bool) -> Option<Program> {
    let Part { graph, sources } = Part::of(&program.graph, results, is_kept)?;
    let input = |&source: &Value| {
        let whole = &program.graph;
        let Some(at) = whole.insts().iter().position(|inst| inst.results.contains(&source)) else {
            return Some(program.inputs[source.index()].clone());
        };
        let mut prefix = whole.clone().with_results([source]);
        prefix.insts.truncate(at + 1);
        // An earlier check may fail, and only writes need all that comes before.
        let prefix =
            if prefix.has_writes() { prefix } else { needed_for(&prefix, &[source]).ok()? };
        interpret_with_sizes(&with_every_copy(&prefix).ok()?, &program.inputs, &program.sizes)
            .ok()?
            .pop()
    };
    let inputs = sources.iter().map(input).collect::<Option<_>>()?;
    Some(Program { graph, inputs, ..program.clone() })
}
