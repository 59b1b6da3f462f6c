//! `RNN`, `GRU` and `LSTM`.

use super::wide;
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::value::{Value, values};
use crate::{Tensor, scan};

type Activation = fn(&Tensor) -> Result<Tensor>;

const ACTIVATIONS: [(&str, Activation); 3] =
    [("Sigmoid", Tensor::sigmoid), ("Tanh", Tensor::tanh), ("Relu", Tensor::relu)];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_after: bool },
    Lstm { is_coupled: bool },
}

struct Recurrent {
    cell: Cell,
    /// For each direction, whether it runs from the end.
    directions: &'static [bool],
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    clip: Option<f64>,
    is_batch_first: bool,
}

/// The weights of one direction.
struct Direction<'a> {
    recurrent: Tensor,
    recurrent_bias: Option<Tensor>,
    peepholes: Option<Vec<Tensor>>,
    activations: &'a [Activation],
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let (cell, defaults, inputs): (_, &[Activation], _) = match node.op_type() {
        "RNN" => (Cell::Plain, &[Tensor::tanh], 6),
        "GRU" => (
            Cell::Gru { resets_after: node.flag("linear_before_reset", false) },
            &[Tensor::sigmoid, Tensor::tanh],
            6,
        ),
        "LSTM" => (
            Cell::Lstm { is_coupled: node.flag("input_forget", false) },
            &[Tensor::sigmoid, Tensor::tanh, Tensor::tanh],
            8,
        ),
        _ => return None,
    };
    let kinds: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = node.choice("direction", &kinds);
    let mut activations =
        node.choices("activations", &ACTIVATIONS).unwrap_or(defaults.repeat(directions.len()));
    activations.truncate(defaults.len() * directions.len());
    if activations.len() < defaults.len() * directions.len() {
        node.refuse("too few `activations`");
    }
    // The weights' shapes say the first, and the activations that are taken have no parameters.
    node.ignore(&["hidden_size", "activation_alpha", "activation_beta"]);
    node.takes(Role::Learnt, &[1, 2, 3, 7]);
    let (clip, is_batch_first) = (node.float("clip"), node.flag("layout", false));
    let recurrent = Recurrent { cell, directions, activations, clip, is_batch_first };
    Some(Operation::new(3..=inputs, move |args| recurrent.apply(args)))
}

impl Recurrent {
    fn apply(&self, args: &Args) -> Result<Vec<Value>> {
        let dtype = args.value(0)?.dtype();
        ensure!(
            (0..3).all(|position| args.get(position).is_some_and(|own| own.rank() == 3)),
            Shape,
            "the input and the weights must have rank 3"
        );
        let runs = (0..self.directions.len())
            .map(|number| self.run(args, number))
            .collect::<Result<Vec<_>>>()?;
        let output = |part: usize| {
            let stacked = Tensor::stack(runs.iter().map(|run| &run[part]), i64::from(part == 0))?
                .to(dtype)?;
            if part == 0 && self.is_batch_first {
                stacked.permute(&[2, 0, 1, 3])
            } else {
                self.by_time(&stacked)
            }
        };
        (0..runs[0].len()).map(output).collect::<Result<Vec<_>>>().map(values)
    }

    /// `x` with its first two dims exchanged, if the batch is first.
    fn by_time(&self, x: &Tensor) -> Result<Tensor> {
        if self.is_batch_first { x.transpose(0, 1) } else { Ok(x.clone()) }
    }

    /// The output of each step in one direction, and then the last states.
    fn run(&self, args: &Args, number: usize) -> Result<Vec<Tensor>> {
        let own = |position| {
            args.optional(position)?.map(|all| wide(&all)?.select(0, number)).transpose()
        };
        let weight = |position| wide(&args.tensor(position)?)?.select(0, number);
        let biases = own(3)?.map(|both| both.reshape([2, -1])).transpose()?;
        let bias = |half| biases.as_ref().map(|both| both.select(0, half)).transpose();
        let count = self.activations.len() / self.directions.len();
        let direction = Direction {
            recurrent: weight(2)?,
            recurrent_bias: bias(1)?,
            peepholes: own(7)?.map(|all| all.reshape([3, -1])?.unbind(0)).transpose()?,
            activations: &self.activations[number * count..][..count],
        };
        let projected =
            wide(&self.by_time(&args.tensor(0)?)?)?.linear(&weight(1)?, bias(0)?.as_ref())?;
        let state = |position| match args.optional(position)? {
            Some(given) => wide(&self.by_time(&given)?)?.select(0, number),
            None => {
                Tensor::zeros([projected.size(1)?, direction.recurrent.size(1)?], projected.dtype())
            }
        };
        let positions = if let Cell::Lstm { .. } = self.cell { 5..7 } else { 5..6 };
        let first = positions.map(state).collect::<Result<Vec<_>>>()?;
        let lengths = args.optional(4)?.map(|lengths| lengths.unsqueeze(1)).transpose()?;

        let turned = |x: Tensor| if self.directions[number] { x.flip(&[0]) } else { Ok(x) };
        let sequences = (turned(Tensor::arange(projected.size(0)?)?)?, turned(projected.clone())?);
        let (last, outputs) = scan(&first, &sequences, |state, (time, input)| {
            let next = self.step(&direction, input, state)?;
            let Some(lengths) = &lengths else { return Ok((next.clone(), next[0].clone())) };
            let is_live = time.lt(lengths)?;
            let kept = next.iter().zip(state).map(|(new, old)| new.r#where(&is_live, old));
            Ok((kept.collect::<Result<_>>()?, next[0].r#where(&is_live, 0)?))
        })?;
        Ok([vec![turned(outputs)?], last].concat())
    }

    /// The next states, from the projected `input`.
    fn step(&self, direction: &Direction, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let Direction { recurrent, recurrent_bias, peepholes, activations } = direction;
        let (hidden, width) = (&state[0], &recurrent.size(1)?);
        let activate = |which: usize, x: Tensor| {
            activations[which](&self.clip.map_or(Ok(x.clone()), |clip| x.clamp(-clip, clip))?)
        };
        let gates = |x: &Tensor, dim: i64, first: i64, count: i64| {
            x.narrow(dim, width * first, width * count)
        };
        let recur = |x: &Tensor, first: i64, count: i64| {
            let bias =
                recurrent_bias.as_ref().map(|bias| gates(bias, 0, first, count)).transpose()?;
            x.linear(&gates(recurrent, 0, first, count)?, bias.as_ref())
        };
        Ok(match self.cell {
            Cell::Plain => vec![activate(0, input.add(recur(hidden, 0, 1)?)?)?],
            Cell::Gru { resets_after } => {
                let from_state = recur(hidden, 0, if resets_after { 3 } else { 2 })?;
                let gate = |which| {
                    activate(0, gates(input, 1, which, 1)?.add(gates(&from_state, 1, which, 1)?)?)
                };
                let (update, reset) = (gate(0)?, gate(1)?);
                let kept = if resets_after {
                    gates(&from_state, 1, 2, 1)?.mul(reset)?
                } else {
                    recur(&hidden.mul(reset)?, 2, 1)?
                };
                let candidate = activate(1, gates(input, 1, 2, 1)?.add(kept)?)?;
                vec![hidden.sub(&candidate)?.mul(update)?.add(candidate)?]
            }
            // The gates are in the order input, output, forget and cell.
            Cell::Lstm { is_coupled } => {
                let all = input.add(recur(hidden, 0, 4)?)?;
                let gate = |which: usize, cell: &Tensor| {
                    let own = gates(&all, 1, which as i64, 1)?;
                    activate(
                        0,
                        peepholes.as_ref().map_or(Ok(own.clone()), |weights| {
                            own.add(weights[which].mul(cell)?)
                        })?,
                    )
                };
                let admit = gate(0, &state[1])?;
                let forget = if is_coupled { admit.neg()?.add(1)? } else { gate(2, &state[1])? };
                let cell =
                    forget.mul(&state[1])?.add(admit.mul(activate(1, gates(&all, 1, 3, 1)?)?)?)?;
                vec![gate(1, &cell)?.mul(activations[2](&cell)?)?, cell]
            }
        })
    }
}
