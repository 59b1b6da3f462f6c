//! What is known of whether a tangent or a cotangent is there.

use crate::autodiff::Result;
use crate::{BinaryOp, Builder, DType, Graph, Scalar, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Presence<Flag = Value> {
    /// The value is computed from no tangent or cotangent.
    Primal,
    Always,
    Never,
    /// The flag is a bool of rank 0. Unless it is set, the value is zeros.
    When(Flag),
}

use Presence::*;

impl<Flag> Presence<Flag> {
    pub fn map_flag<New>(self, change: impl FnOnce(Flag) -> New) -> Presence<New> {
        match self {
            Primal => Primal,
            Always => Always,
            Never => Never,
            When(flag) => When(change(flag)),
        }
    }
}

impl Presence {
    pub fn of_flag(graph: &Graph, flag: Value) -> Presence {
        match graph.constant(flag) {
            Some(Scalar::Bool(true)) => Always,
            Some(_) => Never,
            None => When(flag),
        }
    }

    pub fn flag(self, b: &mut Builder) -> Result {
        match self {
            When(flag) => Ok(flag),
            Never => b.full(0.0, Type::scalar(DType::Bool)),
            Primal | Always => b.full(1.0, Type::scalar(DType::Bool)),
        }
    }

    pub fn may_be_absent(self) -> bool {
        matches!(self, Never | When(_))
    }

    /// The presence of a sum.
    pub fn or(self, b: &mut Builder, other: Presence) -> Result<Presence> {
        Ok(match (self, other) {
            (Primal | Always, _) | (_, Primal | Always) => Always,
            (Never, rest) | (rest, Never) => rest,
            (When(p), When(q)) if p == q => self,
            (When(p), When(q)) => When(b.binary(BinaryOp::Or, p, q)?),
        })
    }

    /// The presence of a product.
    pub fn and(self, b: &mut Builder, other: Presence) -> Result<Presence> {
        Ok(match (self, other) {
            (Never, _) | (_, Never) => Never,
            (Primal | Always, Primal | Always) => Always,
            (Primal | Always, rest) | (rest, Primal | Always) => rest,
            (When(p), When(q)) if p == q => self,
            (When(p), When(q)) => When(b.binary(BinaryOp::And, p, q)?),
        })
    }
}

/// A value of the graph that is being built.
#[derive(Clone, Copy)]
pub struct MaybeAbsent {
    pub value: Value,
    pub presence: Presence,
    /// For an output of a scan that only some steps give, a flag for each position of dim 0.
    pub rows: Option<Value>,
}

impl MaybeAbsent {
    /// What is never there becomes a constant, so that the work of computing `value` is dead.
    pub fn new(b: &mut Builder, value: Value, presence: Presence) -> Result<MaybeAbsent> {
        let value = if presence == Never { b.full_like(0.0, value)? } else { value };
        Ok(MaybeAbsent { value, presence, rows: None })
    }

    /// The item's presence as a term of a derivative, in which constant zeros count as absent.
    pub fn as_term(&self, graph: &Graph) -> Presence {
        match self.presence {
            _ if graph.constant(self.value).is_some_and(|value| value.to_f64() == 0.0) => Never,
            Primal => Always,
            presence => presence,
        }
    }
}
