//! Composites: named operations that stay whole until a back end is chosen.
//!
//! A composite's meaning is its *body*, a graph of primitives that follows from its attributes and
//! its operands' types. So no body can disagree with its name, and sizes can change without a
//! rewrite. A back end with a kernel of its own takes the composite, and any other inlines the body.
//!
//! Invariants:
//! - A composite is pure, cannot fail on its data, and gives fresh results.
//! - Its operands share any number of leading batch dims, so it is its own batching rule.
//! - A derivative that it does not state is that of its body.

mod attention;
mod convolution;
mod window;

use std::sync::Arc;

pub use convolution::{Convolution, ConvolutionResult};
pub use window::{Sliding, Window};

use crate::passes::needed_for;
use crate::typing::Rule;
use crate::{Attribute, Attributes, Builder, Call, CallKind, Callee, Graph, Op, Results};
use crate::{Result, Type, TypeError, ensure};

const ATTENTION: &str = "attention";
const ATTENTION_GRADIENTS: &str = "attention_gradients";

/// The operation of a [`CallKind::Composite`], with its attributes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Composite {
    /// A convolution, or one of its two gradients.
    Convolution(Convolution),
    /// `softmax(query · keyᵀ * scale) · value`, of a query `[.., l, d]`, a key `[.., s, d]`, a value
    /// `[.., s, e]`, a scale, and perhaps a mask. The last two broadcast to the scores, `[.., l, s]`.
    Attention {
        /// Whether query `i` sees only the keys up to `i`. There is then no mask.
        is_causal: bool,
    },
    /// The gradients of attention, from its operands and then its result's cotangent.
    AttentionGradients {
        /// The attribute of that attention.
        is_causal: bool,
        /// The positions of the operands that get a gradient, in increasing order.
        wrt: Vec<usize>,
    },
}

impl Composite {
    /// The instruction that applies it.
    pub fn into_op(self) -> Op {
        Op::Call(Arc::new(Call { callee: self.callee(), kind: CallKind::Composite(self) }))
    }

    /// What it means on operands of these types. The body may hold simpler composites.
    pub fn body(&self, operands: &[&Type]) -> Result<Graph> {
        self.results(&mut Rule::default(), operands)?;
        self.body_in(&Builder::new(), operands)
    }

    /// How many results it has.
    pub fn result_count(&self) -> usize {
        match self {
            Composite::AttentionGradients { wrt, .. } => wrt.len(),
            _ => 1,
        }
    }

    /// The body, whose instructions have the origin that `caller` is at.
    pub(crate) fn body_in(&self, caller: &Builder, operands: &[&Type]) -> Result<Graph> {
        let body = caller.subgraph(operands, |b, operands| match self {
            Composite::Convolution(convolution) => Ok(vec![convolution.body(b, operands)?]),
            Composite::Attention { is_causal } => {
                Ok(vec![attention::body(b, *is_causal, operands)?])
            }
            Composite::AttentionGradients { is_causal, wrt } => {
                attention::gradients_body(b, *is_causal, wrt, operands)
            }
        })?;
        needed_for(&body, body.results())
    }

    /// The type rule. The conditions that it adds to `rule` imply those of the body.
    pub(crate) fn results(&self, rule: &mut Rule, operands: &[&Type]) -> Result<Results<Type>> {
        match self {
            Composite::Convolution(convolution) => {
                Ok([convolution.result_type(rule, operands)?].into())
            }
            Composite::Attention { is_causal } => {
                Ok([attention::result_type(rule, *is_causal, operands)?].into())
            }
            Composite::AttentionGradients { is_causal, wrt } => {
                attention::gradient_types(rule, *is_causal, wrt, operands)
            }
        }
    }

    /// Whether each result is linear in the operand at `position`, of `count`, while the others stay fixed.
    pub(crate) fn is_linear_in(&self, position: usize, count: usize) -> bool {
        match self {
            Composite::Convolution(_) => true,
            Composite::Attention { .. } => false,
            Composite::AttentionGradients { .. } => position == count - 1,
        }
    }

    /// Its name, attributes and sizes, as the text form shows them.
    pub(crate) fn callee(&self) -> Callee {
        let mut attributes = Attributes::default();
        let (name, is_causal) = match self {
            Composite::Convolution(convolution) => return convolution.callee(),
            Composite::Attention { is_causal } => (ATTENTION, *is_causal),
            Composite::AttentionGradients { is_causal, wrt } => {
                let wrt: Vec<_> = wrt.iter().map(|&position| position as i64).collect();
                attributes = attributes.with("wrt", wrt);
                (ATTENTION_GRADIENTS, *is_causal)
            }
        };
        let attributes = attributes.with("is_causal", is_causal);
        Callee { name: name.into(), attributes, ..Callee::default() }
    }

    /// The composite that prints as `callee`, with its attributes in any order.
    pub(crate) fn from_callee(callee: &Callee) -> Result<Composite> {
        let composite = match &callee.name[..] {
            ATTENTION => Composite::Attention { is_causal: attribute(callee, "is_causal")? },
            ATTENTION_GRADIENTS => {
                let wrt: Vec<i64> = attribute(callee, "wrt")?;
                let wrt = wrt.into_iter().map(|position| position as usize).collect();
                Composite::AttentionGradients { is_causal: attribute(callee, "is_causal")?, wrt }
            }
            name if let Some(result) = ConvolutionResult::from_name(name) => {
                Composite::Convolution(Convolution::from_callee(result, callee)?)
            }
            name => return Err(TypeError::Malformed(format!("no composite is called {name:?}"))),
        };
        let own = composite.callee();
        for (name, value) in callee.attributes.iter() {
            let is_kept = own.attributes.get(name) == Some(value);
            ensure!(is_kept, Malformed, "the attribute {name} is unknown, or longer than the rest");
        }
        ensure!(own.sizes == callee.sizes, Malformed, "{} takes no `sizes`", own.name);
        Ok(composite)
    }
}

fn attribute<T: for<'a> TryFrom<&'a Attribute>>(callee: &Callee, name: &str) -> Result<T> {
    let value = callee.attributes.get(name).and_then(|value| T::try_from(value).ok());
    let cause = || format!("the attribute {name} of {} is missing or mistyped", callee.name);
    value.ok_or_else(|| TypeError::Malformed(cause()))
}
