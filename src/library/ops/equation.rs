//! The equations of `einsum`.

use crate::error::{Result, ensure, error};

/// What names a dim. The order is that of an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// One of the dims that `...` stands for. The last is -1, so that they broadcast.
    Ellipsis(i64),
    Letter(char),
}

/// The label of each dim of each operand, and of the result.
pub(super) struct Equation {
    pub operands: Vec<Vec<Label>>,
    pub output: Vec<Label>,
}

impl Equation {
    /// Reads `text`, for operands that have these `ranks`.
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Equation> {
        let (left, right) = text.split_once("->").map_or((text, None), |(l, r)| (l, Some(r)));
        let inputs = left.split(',').map(Subscripts::parse).collect::<Result<Vec<_>>>()?;
        let (named, given) = (inputs.len(), ranks.len());
        ensure!(named == given, Argument, "`{text}` is for {named} operands, not {given}");

        let (mut operands, mut widest) = (Vec::new(), 0);
        for (number, (input, &rank)) in inputs.iter().zip(ranks).enumerate() {
            let spare = rank.checked_sub(input.letters.len());
            let spare = spare.filter(|&spare| spare == 0 || input.ellipsis.is_some());
            let spare = spare.ok_or_else(|| {
                error!(Shape, "`{text}` does not fit operand {number}, which has rank {rank}")
            })?;
            widest = widest.max(spare);
            operands.push(input.labels(spare));
        }

        let all = operands.concat();
        let output = match right {
            Some(right) => Subscripts::parse(right)?.labels(widest),
            None => implicit_output(&all),
        };
        for label in &output {
            let Label::Letter(letter) = label else { continue };
            ensure!(all.contains(label), Argument, "no operand has the output's label {letter}");
            ensure!(count(&output, label) == 1, Argument, "the output repeats the label {letter}");
        }
        Ok(Equation { operands, output })
    }

    /// Every label once: those of the output, and then those that are summed over.
    pub fn labels(&self) -> Vec<Label> {
        let mut labels = self.output.clone();
        for label in self.operands.iter().flatten() {
            if !labels.contains(label) {
                labels.push(*label);
            }
        }
        labels
    }
}

/// The dims of the ellipsis, and then the letters that occur once.
fn implicit_output(all: &[Label]) -> Vec<Label> {
    let is_kept = |label: &&Label| matches!(label, Label::Ellipsis(_)) || count(all, label) == 1;
    let mut output: Vec<_> = all.iter().filter(is_kept).copied().collect();
    output.sort_unstable();
    output.dedup();
    output
}

fn count(labels: &[Label], wanted: &Label) -> usize {
    labels.iter().filter(|label| *label == wanted).count()
}

/// The subscripts of one tensor.
struct Subscripts {
    letters: Vec<Label>,
    /// How many letters come before `...`, if it is there.
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Subscripts> {
        let letters = |part: &str| {
            let label = |letter: char| match letter.is_ascii_alphabetic() {
                true => Ok(Label::Letter(letter)),
                false => Err(error!(Argument, "`{text}` may hold only letters and one `...`")),
            };
            part.chars().filter(|&letter| letter != ' ').map(label).collect::<Result<Vec<_>>>()
        };
        let Some((before, after)) = text.split_once("...") else {
            return Ok(Subscripts { letters: letters(text)?, ellipsis: None });
        };
        let before = letters(before)?;
        Ok(Subscripts { ellipsis: Some(before.len()), letters: [before, letters(after)?].concat() })
    }

    /// The labels, where `...` stands for `spare` dims.
    fn labels(&self, spare: usize) -> Vec<Label> {
        let mut labels = self.letters.clone();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (-(spare as i64)..0).map(Label::Ellipsis));
        }
        labels
    }
}
