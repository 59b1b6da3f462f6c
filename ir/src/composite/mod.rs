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
mod bag;
mod broadcast;
mod convolution;
mod quantized;
mod top_k;
mod window;
mod window_argmax;

use std::sync::Arc;

pub use convolution::{Convolution, ConvolutionResult};
pub use window::{Sliding, Window};
pub use window_argmax::WindowArgmax;

use crate::passes::needed_for;
use crate::typing::Rule;
use crate::{Attribute, Attributes, Builder, Call, CallKind, Callee, DType, Graph, Op, Results};
use crate::{Result, Size, Type, TypeError, ensure};

const ATTENTION: &str = "attention";
const ATTENTION_GRADIENTS: &str = "attention_gradients";
const BAG_ARGMAX: &str = "bag_argmax";
const BAG_SUM: &str = "bag_sum";
const QUANTIZED_LINEAR: &str = "quantized_linear";
const TOP_K: &str = "top_k";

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
    /// The sum of each bag's rows, of a table `[.., rows, width]`, `i64` indices `[.., len]`, the `i64` offsets
    /// `[.., bags]` at which the bags start among those, and perhaps a factor for each index. Indices and
    /// offsets are clamped to their ranges, and the offsets are taken in increasing order.
    BagSum,
    /// For each bag and column, the index whose row is largest there, or 0 if the bag is empty. The first of
    /// a tie wins, and a NaN only in the bag's first row. The operands are those of a sum without factors.
    BagArgmax,
    /// `input · weightᵀ`, of an input `[.., rows, inputs]`, and a weight that is given as levels and
    /// scales. The levels are `i8[.., outputs, inputs]`, or `u8[.., outputs, inputs / 2]` with two signed
    /// levels in each byte, the low half first. The scales are `[.., outputs, groups]`, and each is the
    /// factor of an equal run of a row's levels.
    QuantizedLinear {
        /// Whether it is `input · weight` instead, which is the gradient of the input.
        is_gradient: bool,
    },
    /// The `i64` positions of the first elements in a stable sort of the last dim. NaN is the largest.
    TopK {
        /// How many.
        k: Size,
        /// Whether the largest comes first.
        is_descending: bool,
    },
    /// The position of each window's peak.
    WindowArgmax(WindowArgmax),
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

    /// The dtype that sorts as `dtype` does, and in which a back end takes a [`Composite::TopK`].
    #[doc(hidden)]
    pub fn sort_key(dtype: DType) -> DType {
        if dtype.is_float() || dtype == DType::I64 { dtype.widened() } else { DType::I32 }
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
            Composite::BagSum => Ok(vec![bag::sum(b, operands)?]),
            Composite::BagArgmax => Ok(vec![bag::argmax(b, operands)?]),
            Composite::QuantizedLinear { is_gradient } => {
                Ok(vec![quantized::body(b, *is_gradient, operands)?])
            }
            Composite::TopK { k, is_descending } => {
                Ok(vec![top_k::body(b, k, *is_descending, operands[0])?])
            }
            Composite::WindowArgmax(own) => Ok(vec![own.body(b, operands[0])?]),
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
            Composite::BagSum => Ok([bag::sum_type(rule, operands)?].into()),
            Composite::BagArgmax => Ok([bag::argmax_type(rule, operands)?].into()),
            Composite::QuantizedLinear { is_gradient } => {
                Ok([quantized::result_type(rule, *is_gradient, operands)?].into())
            }
            Composite::TopK { k, .. } => Ok([top_k::result_type(rule, k, operands)?].into()),
            Composite::WindowArgmax(own) => Ok([own.result_type(rule, operands)?].into()),
        }
    }

    /// Whether each result is linear in the operand at `position`, of `count`, while the others stay fixed.
    pub(crate) fn is_linear_in(&self, position: usize, count: usize) -> bool {
        match self {
            Composite::Convolution(_) => true,
            Composite::QuantizedLinear { .. } => position != 1,
            Composite::BagSum => position == 0 || position == 3,
            Composite::Attention { .. }
            | Composite::BagArgmax
            | Composite::TopK { .. }
            | Composite::WindowArgmax(_) => false,
            Composite::AttentionGradients { .. } => position == count - 1,
        }
    }

    /// The same composite, with each size among its attributes replaced.
    pub(crate) fn map_sizes(&self, size: &mut impl FnMut(&Size) -> Size) -> Composite {
        let mut mapped = self.clone();
        let sizes = match &mut mapped {
            Composite::Convolution(own) => &mut own.extents[..],
            Composite::WindowArgmax(own) => &mut own.places[..],
            Composite::TopK { k, .. } => std::slice::from_mut(k),
            _ => &mut [],
        };
        sizes.iter_mut().for_each(|own| *own = size(own));
        mapped
    }

    /// Its name, attributes and sizes, as the text form shows them.
    pub(crate) fn callee(&self) -> Callee {
        let none = Attributes::default();
        let (name, attributes, sizes) = match self {
            Composite::Convolution(own) => return own.callee(),
            Composite::WindowArgmax(own) => return own.callee(),
            Composite::Attention { is_causal } => {
                (ATTENTION, none.with("is_causal", *is_causal), vec![])
            }
            Composite::AttentionGradients { is_causal, wrt } => {
                let wrt: Vec<_> = wrt.iter().map(|&position| position as i64).collect();
                (ATTENTION_GRADIENTS, none.with("wrt", wrt).with("is_causal", *is_causal), vec![])
            }
            Composite::BagSum => (BAG_SUM, none, vec![]),
            Composite::BagArgmax => (BAG_ARGMAX, none, vec![]),
            Composite::QuantizedLinear { is_gradient } => {
                (QUANTIZED_LINEAR, none.with("is_gradient", *is_gradient), vec![])
            }
            Composite::TopK { k, is_descending } => {
                (TOP_K, none.with("is_descending", *is_descending), vec![k.clone()])
            }
        };
        Callee { name: name.into(), attributes, sizes, handler: None }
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
            BAG_SUM => Composite::BagSum,
            BAG_ARGMAX => Composite::BagArgmax,
            QUANTIZED_LINEAR => {
                Composite::QuantizedLinear { is_gradient: attribute(callee, "is_gradient")? }
            }
            TOP_K => {
                let [k] = &callee.sizes[..] else {
                    return Err(TypeError::Malformed(format!("{TOP_K} takes one of `sizes`")));
                };
                Composite::TopK { k: k.clone(), is_descending: attribute(callee, "is_descending")? }
            }
            window_argmax::NAME => Composite::WindowArgmax(WindowArgmax::from_callee(callee)?),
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
