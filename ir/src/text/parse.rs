//! Parsing graphs. Instructions go through the builder, so a parsed graph is well typed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexSet;

use super::cursor::{Cursor, ParseError, Result};
use super::{MAGIC, SourceMap, TEXT_VERSION, size};
use crate::limits::{MAX_NESTING, MAX_TEXT_BYTES};
use crate::verify::check_results;
use crate::{
    BinaryOp, Blocks, Builder, CompareOp, DType, DTypeKind, Graph, Op, Origin, ReduceOp, ScatterOp,
};
use crate::{Callee, Handler, HandlerError, Registry, Scalar, Shape, Size, Type, UnaryOp, Value};

/// An instruction starts with a result, or with a primitive that may have none.
const INST_STARTS: [&str; 8] =
    ["%", "write", "call", "composite", "opaque", "backward", "tangent", "scan"];

const VIEWS: [&str; 8] =
    ["detach", "barrier", "broadcast", "reshape", "permute", "slice", "flip", "permute_blocks"];

/// The name of every instruction, for hints.
fn op_names() -> impl Iterator<Item = &'static str> {
    let others = "const size iota select convert copy check concat cumsum argsort matmul gather \
                  scatter_add update";
    (UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(ReduceOp::ALL.iter().map(|op| op.name()))
        .chain(others.split(' '))
        .chain(VIEWS)
        .chain(INST_STARTS.into_iter().skip(1))
}

impl Graph {
    /// Reads the text form. `registry` gives the opaque calls their code.
    pub fn parse(text: &str, registry: &dyn Registry) -> Result<Graph> {
        parse(text, registry, None)
    }
}

/// With no registry. Opaque calls can then be printed and optimised, but not run.
impl FromStr for Graph {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Graph> {
        Graph::parse(text, &NoCode)
    }
}

pub(super) struct NoCode;

impl Registry for NoCode {
    fn handler(&self, _: &Callee) -> std::result::Result<Option<Arc<dyn Handler>>, HandlerError> {
        Ok(None)
    }
}

pub(super) fn parse(
    text: &str,
    registry: &dyn Registry,
    map: Option<&RefCell<SourceMap>>,
) -> Result<Graph> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("the text exceeds the limit of {MAX_TEXT_BYTES} bytes");
        return Err(ParseError { line: 1, column: 1, message });
    }
    let mut cursor = Cursor::new(text);
    cursor.expect(MAGIC)?;
    let supported = |word: &str| word.parse().ok().filter(|v| (1..=TEXT_VERSION).contains(v));
    cursor.word(&format!("a format version up to {TEXT_VERSION}"), supported)?;
    let (builder, names) = Default::default();
    let mut parser = Parser { cursor, registry, map, builder, names, depth: 0 };
    let graph = parser.region()?;
    parser.cursor.expect_end()?;
    Ok(graph)
}

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub registry: &'a dyn Registry,
    map: Option<&'a RefCell<SourceMap>>,
    builder: Builder,
    names: HashMap<&'a str, Value>,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Reads a graph, whose names are its own.
    pub fn region(&mut self) -> Result<Graph> {
        if self.depth > MAX_NESTING {
            return Err(self.cursor.error("calls are nested too deeply"));
        }
        let (builder, names) = Default::default();
        let mut inner = Parser { builder, names, depth: self.depth + 1, ..*self };
        inner.cursor.expect("graph")?;
        inner.list("(", ")", |parser| {
            let (name, ty) = parser.declaration()?;
            parser.names.insert(name, parser.builder.param(ty));
            Ok(())
        })?;
        inner.cursor.expect("{")?;
        while INST_STARTS.iter().any(|start| inner.cursor.starts_with(start)) {
            inner.inst()?;
        }
        let (at_end, wanted) = (inner.cursor, "an instruction or `return`");
        if inner.cursor.word(wanted, Some)? != "return" {
            return Err(at_end.expected_among(wanted, INST_STARTS.into_iter().chain(["return"])));
        }
        let results = inner.operands()?;
        inner.cursor.expect("}")?;
        self.cursor = inner.cursor;
        Ok(inner.builder.finish(results))
    }

    fn inst(&mut self) -> Result<()> {
        let (names, declared) = self.results()?;
        let at_op = self.cursor;
        self.map.inspect(|map| map.borrow_mut().insts.push(at_op.offset()));
        let op_name = self.cursor.word("a primitive", Some)?;
        let (op, operands) = match op_name {
            "call" | "composite" | "opaque" | "backward" | "tangent" | "scan" => {
                self.call(op_name, declared.clone())?
            }
            _ => {
                // An `iota` has nothing after its name, so the next `%` begins another instruction.
                let operands = if op_name == "iota" { Vec::new() } else { self.operands()? };
                let op = self.op(op_name, declared.first())?;
                (op.ok_or_else(|| at_op.expected_among("a primitive", op_names()))?, operands)
            }
        };
        let origin = self.cursor.eat("@").then(|| self.cursor.name("an origin"));
        self.builder.set_origin(origin.transpose()?.map(Origin::new));

        let results = self.builder.push_all(op, &operands).map_err(|error| at_op.error(error))?;
        check_results(op_name, &self.builder.types(&results), &Vec::from_iter(&declared))
            .map_err(|fault| at_op.error(fault))?;
        self.names.extend(names.into_iter().zip(results));
        Ok(())
    }

    /// The names and types before an instruction's `=`. One that has no results has no `=`.
    fn results(&mut self) -> Result<(IndexSet<&'a str>, Vec<Type>)> {
        let (mut names, mut types) = (IndexSet::new(), Vec::new());
        let mut more = self.cursor.starts_with("%");
        while more {
            let at_name = self.cursor;
            let (name, ty) = self.declaration()?;
            if !names.insert(name) {
                return Err(at_name.error(format!("%{name} is defined twice")));
            }
            types.push(ty);
            more = self.cursor.eat(",");
        }
        if !names.is_empty() {
            self.cursor.expect("=")?;
        }
        Ok((names, types))
    }

    /// Reads the attributes of the primitive called `name`, if there is one.
    fn op(&mut self, name: &str, result: Option<&Type>) -> Result<Option<Op>> {
        if let Some(reduction) = ReduceOp::from_name(name) {
            return Ok(Some(Op::Reduce(reduction, self.dims()?.into())));
        }
        Ok(Some(match (name, result) {
            ("const", Some(result)) => Op::Const(self.scalar(result.dtype)?, result.clone()),
            ("size", _) => Op::Size(self.size()?),
            ("iota", Some(result)) => Op::Iota(size_of(result, 0)),
            ("select", _) => Op::Select,
            ("convert", Some(result)) => Op::Convert(result.dtype),
            ("copy", _) => Op::Copy,
            ("check", _) => Op::Check(self.attribute("fault")?.cursor.string()?.into()),
            ("concat", _) => Op::Concat(self.dim()?),
            ("cumsum", _) => Op::Cumsum(self.dim()?),
            ("argsort", _) => Op::Argsort(self.dim()?),
            ("matmul", _) => Op::Matmul,
            ("gather", _) => Op::Gather(self.dim()?),
            ("scatter_add", _) => Op::ScatterAdd(self.dim()?),
            _ if let Some(op) = ScatterOp::from_name(name) => Op::Scatter(op, self.dim()?),
            ("define", _) => {
                let at_symbol = self.attribute("symbol")?.cursor;
                Op::Define(
                    self.size()?.as_var().ok_or_else(|| at_symbol.error("expected a symbol"))?,
                )
            }
            ("write", _) => Op::Write,
            ("update", _) => Op::Update(self.attribute("through")?.list("[", "]", |parser| {
                let at_view = parser.cursor;
                let name = parser.cursor.word("a view", Some)?;
                parser.view(name, None)?.ok_or_else(|| at_view.expected_among("a view", VIEWS))
            })?),
            _ => {
                return Ok((self.view(name, result)?)
                    .or(UnaryOp::from_name(name).map(Op::Unary))
                    .or(BinaryOp::from_name(name).map(Op::Binary))
                    .or(CompareOp::from_name(name).map(Op::Compare)));
            }
        }))
    }

    /// Reads the attributes of a view. With no `result` to show its sizes, it states them.
    fn view(&mut self, name: &str, result: Option<&Type>) -> Result<Option<Op>> {
        let mut shape = || match result {
            Some(result) => Ok(result.shape.clone()),
            None => self.attribute("shape")?.list("[", "]", Self::size).map(Shape::from),
        };
        Ok(Some(match name {
            "detach" => Op::Detach,
            "barrier" => Op::Barrier,
            "broadcast" => Op::Broadcast(shape()?),
            "reshape" => Op::Reshape(shape()?),
            "permute" => Op::Permute(self.dims()?.into()),
            "slice" => {
                let dim = self.dim()?;
                let start = self.attribute("start")?.size()?;
                let step = self.attribute("step")?.number()?;
                let len = match result {
                    Some(result) => size_of(result, dim),
                    None => self.attribute("len")?.size()?,
                };
                Op::Slice { dim, start, len, step }
            }
            "flip" => Op::Flip(self.dim()?),
            "permute_blocks" => {
                let block = |parser: &mut Self| parser.list("[", "]", Self::size).map(Shape::from);
                let shapes = self.attribute("shapes")?.list("[", "]", block)?;
                Blocks { shapes, order: self.dims()?.into() }.into_op()
            }
            _ => return Ok(None),
        }))
    }

    /// `%name: type`, with a name that is still free.
    fn declaration(&mut self) -> Result<(&'a str, Type)> {
        let at_name = self.cursor;
        let name = self.name()?;
        if self.names.contains_key(name) {
            return Err(at_name.error(format!("%{name} is defined twice")));
        }
        self.cursor.expect(":")?;
        let at_type = self.cursor;
        let dtype = self.cursor.word("a dtype", DType::from_name)?;
        let ty = Type::new(dtype, self.list("[", "]", Self::size)?);
        ty.validate().map_err(|error| at_type.error(error))?;
        if let Some(map) = self.map.filter(|_| self.depth == 1) {
            map.borrow_mut().values.push((name.into(), at_name.offset()));
        }
        Ok((name, ty))
    }

    fn name(&mut self) -> Result<&'a str> {
        self.cursor.expect("%")?;
        self.cursor.word("a value's name", Some)
    }

    pub fn operand(&mut self) -> Result<Value> {
        let at_name = self.cursor;
        let name = self.name()?;
        let value = self.names.get(name).copied();
        value.ok_or_else(|| at_name.error(format!("%{name} is not defined")))
    }

    fn operands(&mut self) -> Result<Vec<Value>> {
        let mut operands = Vec::new();
        let mut more = self.cursor.starts_with("%");
        while more {
            operands.push(self.operand()?);
            more = self.cursor.eat(",");
        }
        Ok(operands)
    }

    pub fn attribute(&mut self, name: &str) -> Result<&mut Self> {
        self.cursor.word(&format!("`{name}=`"), |word| (word == name).then_some(()))?;
        self.cursor.expect("=")?;
        Ok(self)
    }

    fn dim(&mut self) -> Result<usize> {
        self.attribute("dim")?.number()
    }

    fn dims(&mut self) -> Result<Vec<usize>> {
        self.attribute("dims")?.list("[", "]", Self::number)
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        self.cursor.word("a number", |word| word.parse().ok())
    }

    fn scalar(&mut self, dtype: DType) -> Result<Scalar> {
        self.cursor.literal(&format!("a constant of dtype {dtype}"), |text| match dtype.kind() {
            DTypeKind::Bool => text.parse().ok().map(Scalar::Bool),
            DTypeKind::Int => text.parse().ok().map(Scalar::Int),
            _ if dtype == DType::F64 => text.parse().ok().map(Scalar::Float),
            // Going by way of `f64` would round twice.
            _ => text.parse::<f32>().ok().map(|value| Scalar::Float(value.into()).convert(dtype)),
        })
    }

    pub fn size(&mut self) -> Result<Size> {
        size::sum(&mut self.cursor, 0)
    }

    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.cursor.expect(open)?;
        let mut items = Vec::new();
        while !self.cursor.eat(close) {
            if !items.is_empty() && !self.cursor.eat(",") {
                return Err(self.cursor.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}

/// The size of `dim`. If there is none, the type rule has the say.
fn size_of(ty: &Type, dim: usize) -> Size {
    ty.shape.get(dim).cloned().unwrap_or(0.into())
}
