//! The text of calls:
//!
//! ```text
//! %y: f32[4] = opaque "Sort"(%x) {descending=true} sizes=[s0] needs=[contiguous] pure
//! %y: f32[4] = call "Cube"(%x) outputs=1 saved=[0] graph(%x: f32[4]) { .. }
//! %y: f32[8, 1, 6] = composite "convolution"(%x, %w) {stride=[1], padding=[0], dilation=[1]} sizes=[6]
//! %dx: f32[4] = backward "Cube"(%x, %dy) wrt=[0]
//! ```

use std::fmt::{self, Formatter};
use std::sync::Arc;

use super::cursor::Result;
use super::parse::Parser;
use super::print::{list, region};
use crate::{
    Attribute, Attributes, Call, CallKind, Callee, Composite, Graph, Guard, Need, Op, Scalar, Scan,
    Sweep, Type, Value,
};

pub(super) fn print(f: &mut Formatter<'_>, call: &Call, operands: &str) -> fmt::Result {
    let Callee { name, attributes, sizes, .. } = &call.callee;
    write!(f, " {}({operands})", quoted(name))?;
    if attributes.iter().next().is_some() {
        let pair = |(name, value): (&str, &Attribute)| match value {
            Attribute::Scalar(value) => format!("{name}={value}"),
            Attribute::Text(text) => format!("{name}={}", quoted(text)),
            Attribute::List(items) => format!("{name}={items:?}"),
        };
        write!(f, " {{{}}}", list(attributes.iter().map(pair)))?;
    }
    if !sizes.is_empty() {
        write!(f, " sizes={sizes:?}")?;
    }
    match &call.kind {
        CallKind::Traced { body, outputs, saved } => {
            write!(f, " outputs={outputs} saved={saved:?} {}", indented(body))
        }
        CallKind::Scan(Scan { body, length, carries, xs, is_reversed, guard }) => {
            let direction = if *is_reversed { " reversed" } else { "" };
            let guard = guard.map(|guard| format!(" guard={guard}")).unwrap_or_default();
            write!(
                f,
                " length={length} carries={carries} xs={xs}{direction}{guard} {}",
                indented(body)
            )
        }
        CallKind::Opaque { needs, is_pure, .. } => {
            write!(f, " needs=[{}]{}", list(needs), if *is_pure { " pure" } else { "" })
        }
        CallKind::Composite(_) => Ok(()),
        CallKind::Derivative { wrt, .. } => write!(f, " wrt={wrt:?}"),
    }
}

fn indented(body: &Graph) -> String {
    fmt::from_fn(|f| region(f, body, &[])).to_string().replace('\n', "\n  ")
}

/// `text` in quotes, with each character that is not plain written as `\u{..}`.
pub(super) fn quoted(text: &str) -> String {
    let character = |c: char| match c {
        '"' | '\\' | '\0'..' ' | '\x7f'.. => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(character).collect::<String>())
}

impl Parser<'_> {
    /// Reads what follows `keyword`, for a call that is declared to give `results`.
    pub(super) fn call(&mut self, keyword: &str, results: Vec<Type>) -> Result<(Op, Vec<Value>)> {
        let at_name = self.cursor;
        let mut callee = Callee { name: self.cursor.string()?, ..Callee::default() };
        let operands = self.list("(", ")", Self::operand)?;
        if self.cursor.starts_with("{") {
            callee.attributes = self.attributes()?;
        }
        if self.cursor.starts_with("sizes") {
            callee.sizes = self.attribute("sizes")?.list("[", "]", Self::size)?;
        }
        let kind = match keyword {
            "call" => {
                let outputs = self.attribute("outputs")?.number()?;
                let saved = self.attribute("saved")?.list("[", "]", Self::number)?;
                CallKind::Traced { body: self.region()?, outputs, saved }
            }
            "composite" => {
                let composite = Composite::from_callee(&callee).map_err(|e| at_name.error(e))?;
                return Ok((composite.into_op(), operands));
            }
            "scan" => CallKind::Scan(Scan {
                length: self.attribute("length")?.size()?,
                carries: self.attribute("carries")?.number()?,
                xs: self.attribute("xs")?.number()?,
                is_reversed: self.cursor.eat("reversed"),
                guard: match self.cursor.starts_with("guard") {
                    true => {
                        Some(self.attribute("guard")?.cursor.word("a guard", Guard::from_name)?)
                    }
                    false => None,
                },
                body: self.region()?,
            }),
            "opaque" => {
                let need = |parser: &mut Self| parser.cursor.word("a layout", Need::from_name);
                let needs = self.attribute("needs")?.list("[", "]", need)?;
                callee.handler = self.registry.handler(&callee).map_err(|e| at_name.error(e))?;
                CallKind::Opaque { results, needs, is_pure: self.cursor.eat("pure") }
            }
            _ => CallKind::Derivative {
                sweep: Sweep::from_name(keyword).expect("the keyword of a call"),
                wrt: self.attribute("wrt")?.list("[", "]", Self::number)?,
                results,
            },
        };
        Ok((Op::Call(Arc::new(Call { callee, kind })), operands))
    }

    fn attributes(&mut self) -> Result<Attributes> {
        let mut all = Attributes::default();
        self.list("{", "}", |parser| {
            let at_name = parser.cursor;
            let name = parser.cursor.name("an attribute's name")?;
            if all.get(name).is_some() {
                return Err(at_name.error(format!("the attribute {name} is given twice")));
            }
            parser.cursor.expect("=")?;
            all = std::mem::take(&mut all).with(name, parser.attribute_value()?);
            Ok(())
        })?;
        Ok(all)
    }

    fn attribute_value(&mut self) -> Result<Attribute> {
        if self.cursor.starts_with("\"") {
            return self.cursor.string().map(Attribute::Text);
        }
        if self.cursor.starts_with("[") {
            let integer =
                |parser: &mut Self| parser.cursor.literal("an integer", |n| n.parse().ok());
            return self.list("[", "]", integer).map(Attribute::List);
        }
        let scalar = |text: &str| {
            (text.parse().ok().map(Scalar::Bool))
                .or(text.parse().ok().map(Scalar::Int))
                .or(text.parse().ok().map(Scalar::Float))
        };
        self.cursor.literal("an attribute's value", scalar).map(Attribute::Scalar)
    }
}
