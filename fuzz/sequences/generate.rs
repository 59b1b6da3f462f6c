//! From bytes to a script.
//!
//! The first gene of the bytes makes the inputs, and each other gene one step. So a script shrinks by
//! losing genes. A step stays only if it can be rehearsed, on harmless numbers and indices.

use cranegrad::ir::generate::Choices;
use cranegrad::{DType, Tensor};

use super::calls::{Scope, Style};
use super::script::{Binary, Index, Input, Number, Operand, Script, Shape, Step, Sum, Unary, Var};
use super::script::{View, Write};

pub const GENE_BYTES: usize = 24;
const MOST_STEPS: usize = 14;
const MOST_ELEMENTS: i64 = 200;
const NUMBERS: usize = 3;
const LISTS: usize = 2;

/// What is known of a variable.
#[derive(Clone, Copy)]
struct Facts {
    /// The variable whose storage it may share.
    root: Var,
    /// Whether it is sure to be on the tape, unless its root is written.
    is_tracked: bool,
}

#[derive(Clone)]
struct Author<'a> {
    rehearsal: Scope<'a>,
    facts: Vec<Facts>,
    /// Roots that must not be written, since one way has a view of them where another has a copy.
    read_only: Vec<Var>,
    written: Vec<Var>,
    /// Whether the ways may have given a variable different strides.
    are_strides_loose: bool,
    has_sums: bool,
    dtypes: &'a [DType],
    depth: usize,
}

pub fn script(bytes: &[u8]) -> Script {
    let mut genes = bytes.chunks(GENE_BYTES);
    let choices = &mut Choices::from_bytes(genes.next().unwrap_or_default());
    let narrowest = choices.pick(&[
        DType::F64,
        DType::F64,
        DType::F64,
        DType::F32,
        DType::F32,
        DType::BF16,
        DType::F16,
    ]);
    let has_sums = narrowest == DType::F64 && choices.below(3) > 0;
    let dtypes = &[narrowest, narrowest, DType::F64, DType::I64, DType::I8];
    let batches = [choices.pick(&[1, 2, 2, 3, 4, 5]), choices.pick(&[0, 0, 1, 2, 3, 6])];
    let inputs = Vec::from_iter((0..3).map(|position| input(position, dtypes, choices)));
    let numbers = Vec::from_iter((0..NUMBERS).map(|_| number(has_sums, choices)));
    let lists: [&[i64]; 8] = [&[], &[], &[0], &[0, 0], &[1, 0], &[0, 1, 1], &[0, 7], &[-9]];
    let indices = Vec::from_iter((0..LISTS).map(|_| choices.pick(&lists).to_vec()));

    let harmless = |number: &Number| {
        if matches!(number, Number::Int(_)) { Tensor::from(1) } else { Tensor::from(1.0) }
    };
    let zeros =
        |list: &Vec<i64>| Tensor::from_vec(vec![0_i64; list.len()], [list.len()]).expect("it fits");
    let var = |input: &Input| {
        let x = input.tensor(batches[0], has_sums).expect("it is a legal input").frozen(false);
        if input.is_trainable {
            x.with_grad().and_then(|x| x.copied()).expect("it is a float")
        } else {
            x
        }
    };
    let rehearsal = Scope {
        style: Style::Traced,
        vars: inputs.iter().map(var).collect(),
        numbers: &Vec::from_iter(numbers.iter().map(harmless)),
        indices: &Vec::from_iter(indices.iter().map(zeros)),
        batch: batches[0].into(),
    };
    let facts = inputs
        .iter()
        .enumerate()
        .map(|(root, x)| Facts { root, is_tracked: x.is_trainable })
        .collect();
    let (read_only, written, are_strides_loose, depth) = Default::default();
    let mut author =
        Author { rehearsal, facts, read_only, written, are_strides_loose, has_sums, dtypes, depth };
    let steps = genes
        .take(MOST_STEPS)
        .flat_map(|gene| author.try_step(&mut Choices::from_bytes(gene)))
        .collect();

    let count = author.facts.len();
    let outputs =
        [count - 1, count - 1 - choices.below(256) % count.min(4), choices.below(256) % count];
    let outputs =
        outputs[..=choices.below(3)].iter().map(|&var| (var, author.is_tracked(var))).collect();
    Script { inputs, numbers, indices, steps, outputs, batches, has_sums, narrowest }
}

fn input(position: usize, dtypes: &[DType], choices: &mut Choices) -> Input {
    use Shape::*;
    let dtype = if position == 0 { dtypes[0] } else { choices.pick(dtypes) };
    let shape =
        choices.pick(&[BatchByThree, BatchByThree, BatchByThree, Transposed, Batch, Three, Scalar]);
    let seed = choices.below(24);
    // The last is never trainable, so that writes reach an argument.
    Input { dtype, shape, is_trainable: dtype.is_float() && position < 2, seed }
}

fn number(has_sums: bool, choices: &mut Choices) -> Number {
    let inexact = if has_sums { 0.25 } else { 0.1 };
    let floats = [0.0, 0.5, -1.5, 2.0, inexact, inexact, 1000.0, -1e9].map(Number::Float);
    choices.pick(&[&floats[..], &[0, 1, 2, -3, 1000, -1000].map(Number::Int)].concat())
}

impl Author<'_> {
    fn is_tracked(&self, var: Var) -> bool {
        self.facts[var].is_tracked && !self.written.contains(&self.facts[var].root)
    }

    /// Mostly a recent variable, so that chains form.
    fn var(&self, choices: &mut Choices) -> Var {
        let count = self.facts.len();
        let back = choices.pick(&[0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 11]);
        count - 1 - back % count
    }

    fn operand(&self, choices: &mut Choices) -> Operand {
        match choices.below(8) {
            0..=2 => Operand::Number(choices.below(NUMBERS)),
            3 => Operand::Batch,
            _ => Operand::Var(self.var(choices)),
        }
    }

    /// Adds a step, if one of a few tries can be rehearsed.
    fn try_step(&mut self, choices: &mut Choices) -> Option<Step> {
        (0..3).find_map(|_| {
            let mut next = self.clone();
            let step = next.step(choices)?;
            next.rehearsal.run(std::slice::from_ref(&step)).ok()?;
            let is_small = |x: &Tensor| x.rank() <= 4 && x.numel() <= MOST_ELEMENTS;
            next.rehearsal.vars.iter().all(is_small).then_some(())?;
            next.note(&step);
            *self = next;
            Some(step)
        })
    }

    fn step(&mut self, choices: &mut Choices) -> Option<Step> {
        use Binary::*;
        let (x, dim) = (self.var(choices), choices.pick(&[0, -1]));
        let views = [
            View::Transpose,
            View::Half(dim),
            View::Half(dim),
            View::EveryOther(dim),
            View::Last(dim),
            View::Unsqueeze,
            View::Expand,
            View::Nothing(dim),
        ];
        // The last few of each list would make a sum's grouping matter to later steps.
        let exact = |count: usize, inexact: usize| count - if self.has_sums { inexact } else { 0 };
        Some(match choices.below(32) {
            0..=3 => Step::View(choices.pick(&views), x),
            4 => Step::View(View::Detach, x),
            5 => {
                self.read_only.extend(self.are_strides_loose.then_some(self.facts[x].root));
                Step::View(choices.pick(&[View::Flatten, View::Contiguous]), x)
            }
            6..=9 => {
                use Unary::*;
                let all = [Neg, Relu, Square, Sign, Copied, Flip, Sqrt, Sqrt, Sqrt, Tanh];
                Step::Unary(choices.pick(&all[..exact(all.len(), 4)]), x)
            }
            10..=15 => {
                let all = [
                    Add, Add, Sub, Sub, Mul, Mul, Mul, Maximum, ClampMin, MaskedFill, Where,
                    Remainder, Div,
                ];
                Step::Binary(choices.pick(&all[..exact(all.len(), 1)]), x, self.operand(choices))
            }
            16 => Step::To(choices.pick(self.dtypes), x),
            17..=18 if self.has_sums => Step::Sum(
                choices.pick(&[Sum::Total, Sum::Running, Sum::Largest, Sum::Gram]),
                x,
                dim,
            ),
            17 => Step::Sum(Sum::Largest, x, dim),
            18 => Step::Cat(x, self.var(choices)),
            19..=20 => {
                let kind = if self.has_sums {
                    choices.pick(&[Index::Select, Index::Add])
                } else {
                    Index::Select
                };
                Step::Index(kind, x, dim, choices.below(LISTS))
            }
            21..=24 => {
                let root =
                    Some(self.facts[x].root).filter(|root| !self.read_only.contains(root))?;
                self.written.push(root);
                let kind = choices.pick(&[Write::Add, Write::Mul, Write::Copy]);
                Step::Write {
                    kind,
                    target: x,
                    source: self.operand(choices),
                    is_tracked: choices.below(4) > 0,
                }
            }
            25 => Step::Ensure(x, self.operand(choices)),
            26 if self.rehearsal.vars[x].dtype().is_float() => {
                Step::Opaque(choices.pick(&[2.0, 4.0, -0.5]), x)
            }
            27..=28 if self.depth == 0 && self.rehearsal.vars[x].dtype().is_float() => {
                self.read_only.push(self.facts[x].root);
                self.are_strides_loose = true;
                Step::Hooked(choices.pick(&views[..6]), x, choices.pick(&[2.0, -4.0]))
            }
            29 if self.depth < 2 => {
                let (body, inner) = self.body(&[], choices)?;
                Step::Checkpoint(body, inner.len() - 1)
            }
            30..=31 if self.depth < 2 => {
                let row = self.rehearsal.vars[x].select(0, 0).ok()?;
                let is_like_row = |var: &Var| self.rehearsal.vars[*var].shape() == row.shape();
                let init =
                    (0..self.facts.len()).rev().find(is_like_row).unwrap_or(self.var(choices));
                let carry = self.rehearsal.vars[init].clone();
                let (body, inner) = self.body(&[carry.clone(), row], choices)?;
                let own = self.facts.len()..inner.len();
                let is_like_carry = |var: &Var| {
                    (inner[*var].dtype(), inner[*var].shape()) == (carry.dtype(), carry.shape())
                };
                let next = own.clone().rfind(is_like_carry)?;
                Step::Scan { init, xs: x, body, next, output: own.start + choices.below(own.len()) }
            }
            _ => return None,
        })
    }

    /// The steps of a body that has `params` and captures every variable, and the variables at its end.
    fn body(
        &mut self,
        params: &[Tensor],
        choices: &mut Choices,
    ) -> Option<(Vec<Step>, Vec<Tensor>)> {
        let (mut inner, outer) = (
            Author { depth: self.depth + 1, are_strides_loose: true, ..self.clone() },
            self.facts.len(),
        );
        for param in params {
            inner.read_only.push(inner.facts.len());
            inner.facts.push(Facts { root: inner.facts.len(), is_tracked: false });
            inner.rehearsal.vars.push(param.copied().ok()?);
        }
        let steps = (0..=choices.below(3)).flat_map(|_| inner.try_step(choices)).collect();
        self.read_only.extend(inner.read_only.iter().filter(|&&root| root < outer));
        self.written.extend(inner.written.iter().filter(|&&root| root < outer));
        self.are_strides_loose = true;
        Some((steps, inner.rehearsal.vars))
    }

    /// Adds the facts of the results of `step`, which has been rehearsed.
    fn note(&mut self, step: &Step) {
        let new = self.facts.len();
        let facts = match *step {
            Step::View(kind, x) | Step::Hooked(kind, x, _) => Facts {
                root: self.facts[x].root,
                is_tracked: self.is_tracked(x) && kind != View::Detach,
            },
            Step::To(dtype, x) => Facts {
                root: self.facts[x].root,
                is_tracked: self.is_tracked(x) && dtype.is_float(),
            },
            Step::Unary(_, x)
            | Step::Binary(_, x, _)
            | Step::Sum(_, x, _)
            | Step::Cat(x, _)
            | Step::Index(_, x, ..)
            | Step::Opaque(_, x) => Facts { root: new, is_tracked: self.is_tracked(x) },
            _ => Facts { root: new, is_tracked: false },
        };
        self.facts.extend(
            (0..step.result_count()).map(|number| Facts { root: facts.root + number, ..facts }),
        );
    }
}
