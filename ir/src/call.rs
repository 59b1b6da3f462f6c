//! Calls: the instructions that stand for a user's operations, for loops and for composites.

use std::any::{Any, TypeId};
use std::error::Error;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::named::named_enum;
use crate::{Composite, Graph, Literal, Origin, Scalar, Scan, Size, Type};

/// A user's operation, applied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// Which operation it is.
    pub callee: Callee,
    /// What the IR knows of it.
    pub kind: CallKind,
}

/// The sorts of [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// A graph, applied to the operands by reference. It shares its caller's symbols.
    Traced {
        /// The graph.
        body: Graph,
        /// How many of the results, from the first, have a hand-written backward. The derivative
        /// of the others is that of the body, which is computed again for it.
        outputs: usize,
        /// What that backward reads, as positions among the operands and then the results.
        saved: Vec<usize>,
    },
    /// Code that the IR cannot see into. It has no derivative, never changes its operands, and
    /// gives fresh results.
    Opaque {
        /// The type of each result.
        results: Vec<Type>,
        /// What it needs of each operand.
        needs: Vec<Need>,
        /// Unless it is pure, it runs once and in order: it is never merged, dropped or repeated.
        is_pure: bool,
    },
    /// A named operation that a back end may have a kernel for.
    Composite(Composite),
    /// A loop.
    Scan(Scan),
    /// The hand-written derivative of a traced call, which differentiation leaves for its caller to
    /// put in. The operands are the saved values, and then what `sweep` starts from.
    Derivative {
        /// Which derivative it is.
        sweep: Sweep,
        /// The positions of the traced call's operands that it is taken by.
        wrt: Vec<usize>,
        /// The types of what it gives.
        results: Vec<Type>,
    },
}

named_enum! {
    /// The directions of a derivative.
    Sweep {
        /// From a cotangent for each output, to the operands' gradients.
        Backward = "backward",
        /// From the operands' tangents, to one for each output.
        Tangent = "tangent",
    }
}

named_enum! {
    /// The layouts that an opaque call can take.
    Need {
        /// Row-major, with no gaps.
        Contiguous = "contiguous",
        /// Any strides that are not negative.
        Strided = "strided",
    }
}

/// A user's operation. Equal callees print alike, but may have different code.
#[derive(Clone, Default)]
pub struct Callee {
    /// Its name.
    pub name: String,
    /// Its settings.
    pub attributes: Attributes,
    /// The sizes that it has saved, one by one.
    pub sizes: Vec<Size>,
    /// Its code. It takes no part in comparing or printing: a [`Registry`] finds it again.
    pub handler: Option<Arc<dyn Handler>>,
}

/// Why a [`Handler`] or a [`Registry`] failed.
pub type HandlerError = Box<dyn Error + Send + Sync>;

/// The code behind a [`Callee`].
pub trait Handler: Any + Send + Sync {
    /// Runs an opaque call. `sizes` are the values of [`Callee::sizes`], and `results` the types
    /// that it must give.
    fn run(
        &self,
        operands: &[Literal],
        sizes: &[i64],
        results: &[Type],
    ) -> Result<Vec<Literal>, HandlerError> {
        let _ = (operands, sizes, results);
        Err("it has no code to run".into())
    }

    /// A type that, with the rest of the [`Callee`], decides all that this handler does. Equal calls
    /// are merged only if they have the same such type, or share one handler.
    fn definition(&self) -> Option<TypeId> {
        None
    }
}

/// Finds the code of the opaque calls in a text: see [`Graph::parse`].
pub trait Registry {
    /// The code of `callee`, if it is to have any.
    fn handler(&self, callee: &Callee) -> Result<Option<Arc<dyn Handler>>, HandlerError>;
}

/// The named settings of a user's operation, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Vec<(Origin, Attribute)>);

/// One setting. Floats compare by bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attribute {
    /// A bool, an integer or a float.
    Scalar(Scalar),
    /// A string.
    Text(String),
    /// A list of integers.
    List(Vec<i64>),
}

impl Attributes {
    /// These attributes, with `name` set to `value`. A name is a word, as an [`Origin`] is.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Attributes {
        let name = Origin::new(name);
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.into()));
        self
    }

    /// The attribute called `name`.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        let name = Origin::new(name);
        self.0.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

macro_rules! attributes {
    ($($type:ty: |$value:ident| $into:expr, $pattern:pat => $from:expr;)*) => {$(
        impl From<$type> for Attribute {
            fn from($value: $type) -> Attribute {
                $into
            }
        }

        impl TryFrom<&Attribute> for $type {
            type Error = ();

            fn try_from(attribute: &Attribute) -> Result<$type, ()> {
                if let $pattern = attribute { Ok($from) } else { Err(()) }
            }
        }
    )*};
}

attributes! {
    bool: |x| Self::Scalar(Scalar::Bool(x)), Attribute::Scalar(Scalar::Bool(x)) => *x;
    i64: |x| Self::Scalar(Scalar::Int(x)), Attribute::Scalar(Scalar::Int(x)) => *x;
    f64: |x| Self::Scalar(Scalar::Float(x)), Attribute::Scalar(Scalar::Float(x)) => *x;
    String: |x| Self::Text(x), Attribute::Text(x) => x.clone();
    Vec<i64>: |x| Self::List(x), Attribute::List(x) => x.clone();
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Attribute {
        Self::Text(text.into())
    }
}

impl Call {
    /// The graph of a traced call.
    pub fn body(&self) -> Option<&Graph> {
        match &self.kind {
            CallKind::Traced { body, .. } => Some(body),
            _ => None,
        }
    }

    /// The graph of a traced call or of a scan.
    pub fn region(&self) -> Option<&Graph> {
        if let CallKind::Scan(scan) = &self.kind { Some(&scan.body) } else { self.body() }
    }

    /// The same traced call, with another body.
    pub(crate) fn with_body(&self, body: Graph) -> Arc<Call> {
        let CallKind::Traced { outputs, saved, .. } = &self.kind else {
            unreachable!("only a traced call has a body")
        };
        let kind = CallKind::Traced { body, outputs: *outputs, saved: saved.clone() };
        Arc::new(Call { callee: self.callee.clone(), kind })
    }

    /// The handler, if there is one of type `H`.
    pub fn handler<H: Handler>(&self) -> Option<&H> {
        (self.callee.handler.as_deref()? as &dyn Any).downcast_ref()
    }
}

impl Callee {
    fn key(&self) -> (&str, &Attributes, &[Size]) {
        (&self.name, &self.attributes, &self.sizes)
    }
}

impl PartialEq for Callee {
    fn eq(&self, other: &Callee) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Callee {}

impl Hash for Callee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl std::fmt::Debug for Callee {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.key().fmt(f)
    }
}
