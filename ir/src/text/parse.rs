//! Parsing graphs. Instructions go through the builder, so a parsed graph is well typed.

use std::collections::HashMap;
use std::str::FromStr;

use super::cursor::{Cursor, ParseError, Result};
use super::{MAGIC, TEXT_VERSION, size};
use crate::{BinaryOp, Builder, CompareOp, DType, DTypeKind, Graph, Op, Origin, ReduceOp};
use crate::{Scalar, Size, Type, UnaryOp, Value};

impl FromStr for Graph {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Graph> {
        Parser { cursor: Cursor::new(text), builder: Builder::new(), names: HashMap::new() }.graph()
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    builder: Builder,
    names: HashMap<&'a str, Value>,
}

impl<'a> Parser<'a> {
    fn graph(mut self) -> Result<Graph> {
        self.cursor.expect(MAGIC)?;
        let supported = |word: &str| word.parse().ok().filter(|v| (1..=TEXT_VERSION).contains(v));
        self.cursor.word(&format!("a format version up to {TEXT_VERSION}"), supported)?;
        self.cursor.expect("graph")?;
        self.list("(", ")", |parser| {
            let (name, ty) = parser.declaration()?;
            parser.names.insert(name, parser.builder.param(ty));
            Ok(())
        })?;
        self.cursor.expect("{")?;
        while self.cursor.starts_with("%") {
            self.inst()?;
        }
        self.cursor.word("an instruction or `return`", |word| (word == "return").then_some(()))?;
        let results = self.operands()?;
        self.cursor.expect("}")?;
        if !self.cursor.at_end() {
            return Err(self.cursor.expected("the end of the text"));
        }
        Ok(self.builder.finish(results))
    }

    fn inst(&mut self) -> Result<()> {
        let (name, declared) = self.declaration()?;
        self.cursor.expect("=")?;
        let at_op = self.cursor;
        let op_name = self.cursor.word("a primitive", Some)?;
        // An `iota` has nothing after its name, so the next `%` begins another instruction.
        let operands = if op_name == "iota" { Vec::new() } else { self.operands()? };
        let op = self.op(op_name, &declared)?;
        let op = op.ok_or_else(|| at_op.expected("a primitive"))?;
        let origin = self.cursor.eat("@").then(|| self.cursor.word("an origin", Some));
        self.builder.set_origin(origin.transpose()?.map(Origin::new));

        let result = self.builder.push(op, &operands).map_err(|error| at_op.error(error))?;
        let inferred = self.builder.ty(result);
        if *inferred != declared {
            return Err(at_op.error(format!("{op_name} gives {inferred}, not {declared}")));
        }
        self.names.insert(name, result);
        Ok(())
    }

    /// Reads the attributes of the primitive called `name`, if there is one.
    fn op(&mut self, name: &str, result: &Type) -> Result<Option<Op>> {
        let size_of = |dim: usize| result.shape.get(dim).cloned().unwrap_or(0.into());
        if let Some(reduction) = ReduceOp::from_name(name) {
            return Ok(Some(Op::Reduce(reduction, self.dims()?.into())));
        }
        Ok(Some(match name {
            "const" => Op::Const(self.scalar(result.dtype)?, result.clone()),
            "size" => Op::Size(self.size()?),
            "iota" => Op::Iota(size_of(0)),
            "select" => Op::Select,
            "convert" => Op::Convert(result.dtype),
            "detach" => Op::Detach,
            "broadcast" => Op::Broadcast(result.shape.clone()),
            "reshape" => Op::Reshape(result.shape.clone()),
            "permute" => Op::Permute(self.dims()?.into()),
            "slice" => {
                let dim = self.dim()?;
                let start = self.attribute("start")?.size()?;
                Op::Slice { dim, start, len: size_of(dim), step: self.attribute("step")?.number()? }
            }
            "flip" => Op::Flip(self.dim()?),
            "concat" => Op::Concat(self.dim()?),
            "cumsum" => Op::Cumsum(self.dim()?),
            "matmul" => Op::Matmul,
            "gather" => Op::Gather(self.dim()?),
            "scatter_add" => Op::ScatterAdd(self.dim()?),
            _ => {
                return Ok((UnaryOp::from_name(name).map(Op::Unary))
                    .or(BinaryOp::from_name(name).map(Op::Binary))
                    .or(CompareOp::from_name(name).map(Op::Compare)));
            }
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
        Ok((name, ty))
    }

    fn name(&mut self) -> Result<&'a str> {
        self.cursor.expect("%")?;
        self.cursor.word("a value's name", Some)
    }

    fn operands(&mut self) -> Result<Vec<Value>> {
        let mut operands = Vec::new();
        let mut more = self.cursor.starts_with("%");
        while more {
            let at_name = self.cursor;
            let name = self.name()?;
            let value = self.names.get(name);
            operands.push(*value.ok_or_else(|| at_name.error(format!("%{name} is not defined")))?);
            more = self.cursor.eat(",");
        }
        Ok(operands)
    }

    fn attribute(&mut self, name: &str) -> Result<&mut Self> {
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

    fn number<T: FromStr>(&mut self) -> Result<T> {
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

    fn size(&mut self) -> Result<Size> {
        size::parse(&mut self.cursor)
    }

    fn list<T>(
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
