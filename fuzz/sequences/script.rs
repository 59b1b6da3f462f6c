//! A sequence of calls, as data.

use std::fmt;

use cranegrad::DType;

/// The position of a variable: the inputs come first, and then each step's results.
pub type Var = usize;

pub struct Script {
    pub inputs: Vec<Input>,
    /// Each is a constant or an argument, as the way to run it has them.
    pub numbers: Vec<Number>,
    pub indices: Vec<Vec<i64>>,
    pub steps: Vec<Step>,
    /// Each output, and whether it is sure to be on the tape.
    pub outputs: Vec<(Var, bool)>,
    /// The size of the batch in a first call, and in a second.
    pub batches: [usize; 2],
    /// With sums, all is `f64` or an integer. Without, every way must give the same bits.
    pub has_sums: bool,
    pub narrowest: DType,
}

#[derive(Clone, Copy, Debug)]
pub struct Input {
    pub dtype: DType,
    pub shape: Shape,
    /// The script writes to a copy of an input that gets a gradient, and to any other itself.
    pub is_trainable: bool,
    pub seed: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Batch,
    BatchByThree,
    /// `[batch, 3]`, as a view of `[3, batch]`.
    Transposed,
    Three,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Float(f64),
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Var(Var),
    Number(usize),
    /// The size of the batch.
    Batch,
}

/// Each gives one variable, but for a write and an `Ensure`, which give none, and a scan, which gives two.
#[derive(Clone, Debug)]
pub enum Step {
    View(View, Var),
    Unary(Unary, Var),
    Binary(Binary, Var, Operand),
    To(DType, Var),
    /// Along a dim.
    Sum(Sum, Var, i64),
    Cat(Var, Var),
    /// Along a dim, by one of the script's lists of indices.
    Index(Index, Var, i64, usize),
    Write {
        kind: Write,
        target: Var,
        source: Operand,
        is_tracked: bool,
    },
    /// That no element exceeds the operand. The result is dropped.
    Ensure(Var, Operand),
    /// A view whose gradient a hook multiplies.
    Hooked(View, Var, f64),
    /// A pure, opaque op that multiplies by its field.
    Opaque(f64, Var),
    /// The steps, and the variable that is their result.
    Checkpoint(Vec<Step>, Var),
    /// The body's first two variables are the carry and a row of `xs`.
    Scan {
        init: Var,
        xs: Var,
        body: Vec<Step>,
        next: Var,
        output: Var,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Transpose,
    /// The second half of a dim.
    Half(i64),
    EveryOther(i64),
    Nothing(i64),
    Last(i64),
    Unsqueeze,
    Expand,
    Detach,
    /// A view or a copy, as the strides allow.
    Flatten,
    /// A view or a copy, as the strides allow.
    Contiguous,
}

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Neg,
    Relu,
    Square,
    Sign,
    Copied,
    Flip,
    Sqrt,
    Tanh,
}

#[derive(Clone, Copy, Debug)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Maximum,
    ClampMin,
    /// Fills the elements that are positive.
    MaskedFill,
    /// Keeps the elements that are positive.
    Where,
    Remainder,
    Div,
}

#[derive(Clone, Copy, Debug)]
pub enum Sum {
    Total,
    Running,
    Largest,
    /// The product with its own transpose.
    Gram,
}

#[derive(Clone, Copy, Debug)]
pub enum Index {
    Select,
    /// Adds to the positions what is there already.
    Add,
}

#[derive(Clone, Copy, Debug)]
pub enum Write {
    Add,
    Mul,
    Copy,
}

impl Script {
    pub fn indexes_in_a_scan(&self) -> bool {
        fn any(steps: &[Step], is_in_scan: bool) -> bool {
            steps.iter().any(|step| match step {
                Step::Index(..) => is_in_scan,
                Step::Checkpoint(body, _) => any(body, is_in_scan),
                Step::Scan { body, .. } => any(body, true),
                _ => false,
            })
        }
        any(&self.steps, false)
    }
}

impl Step {
    pub fn result_count(&self) -> usize {
        match self {
            Step::Write { .. } | Step::Ensure(..) => 0,
            Step::Scan { .. } => 2,
            _ => 1,
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "batches {:?}, numbers {:?}, indices {:?}",
            self.batches, self.numbers, self.indices
        )?;
        self.inputs
            .iter()
            .enumerate()
            .try_for_each(|(var, input)| writeln!(f, "{var} = {input:?}"))?;
        let mut next = self.inputs.len();
        for step in &self.steps {
            (next..next + step.result_count()).try_for_each(|var| write!(f, "{var} = "))?;
            next += step.result_count();
            writeln!(f, "{step:?}")?;
        }
        writeln!(f, "outputs {:?}", self.outputs)
    }
}
