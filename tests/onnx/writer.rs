//! Writes small ONNX files, with the field numbers of `onnx.proto`.

use prost::encoding::{self, WireType};

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;

/// A protobuf message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn int(mut self, field: u32, value: i64) -> Message {
        encoding::int64::encode(field, &value, &mut self.0);
        self
    }

    fn ints(self, field: u32, values: &[i64]) -> Message {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    fn bytes(mut self, field: u32, contents: impl AsRef<[u8]>) -> Message {
        encoding::encode_key(field, WireType::LengthDelimited, &mut self.0);
        encoding::encode_varint(contents.as_ref().len() as u64, &mut self.0);
        self.0.extend(contents.as_ref());
        self
    }

    fn each(self, field: u32, all: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Message {
        all.into_iter().fold(self, |message, contents| message.bytes(field, contents))
    }

    /// This node, with an attribute.
    pub fn with(self, name: &str, attribute: Attribute) -> Message {
        let named = Message::default().bytes(1, name);
        let attribute = match attribute {
            Attribute::Int(value) => named.int(20, 2).int(3, value),
            Attribute::Text(text) => named.int(20, 3).bytes(4, text),
            Attribute::Graph(graph) => named.int(20, 5).bytes(6, graph),
            Attribute::Ints(values) => named.int(20, 7).ints(8, values),
        };
        self.bytes(5, attribute)
    }

    /// This model, as `producer` writes it.
    pub fn by(self, producer: &str) -> Message {
        self.bytes(2, producer)
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub enum Attribute {
    Int(i64),
    Ints(&'static [i64]),
    Text(&'static str),
    Graph(Message),
}

/// A node that is written as `y z = Split x`. An input `_` is left out.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ').map(|word| if word == "_" { "" } else { word });
    Message::default().bytes(4, words.next().unwrap()).each(1, words).each(2, outputs.split(' '))
}

/// An input or an output, whose `dims` are written as `batch 3`.
pub fn port(name: &str, dtype: i64, dims: &str) -> Message {
    let dim = |dim: &str| match dim.parse() {
        Ok(size) => Message::default().int(1, size),
        Err(_) => Message::default().bytes(2, dim),
    };
    let shape = Message::default().each(1, dims.split_whitespace().map(dim));
    let ty = Message::default().bytes(1, Message::default().int(1, dtype).bytes(2, shape));
    Message::default().bytes(1, name).bytes(2, ty)
}

fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Message {
    Message::default().bytes(8, name).int(2, dtype).ints(1, dims)
}

pub fn floats(name: &str, dims: &[i64], elements: &[f32]) -> Message {
    tensor(name, FLOAT, dims)
        .bytes(9, Vec::from_iter(elements.iter().flat_map(|x| x.to_le_bytes())))
}

pub fn integers(name: &str, dims: &[i64], elements: &[i64]) -> Message {
    tensor(name, INT64, dims).ints(7, elements)
}

/// Floats that are in the file at `location`.
pub fn external(name: &str, dims: &[i64], location: &str) -> Message {
    let entry = Message::default().bytes(1, "location").bytes(2, location);
    tensor(name, FLOAT, dims).int(14, 1).bytes(13, entry)
}

pub fn graph(
    inputs: &[Message],
    stored: &[Message],
    nodes: &[Message],
    outputs: &[Message],
) -> Message {
    Message::default().each(1, nodes).each(5, stored).each(11, inputs).each(12, outputs)
}

pub fn model(opset: i64, graph: Message) -> Message {
    Message::default().int(1, 10).bytes(7, graph).bytes(8, Message::default().int(2, opset))
}

/// Twice the sum of `x/in` times the weight `layer::w`, which is `weight`, and the bias `b`.
pub fn dense_with(weight: Message) -> Message {
    let stored = [weight, floats("b", &[1], &[0.5]), floats("two", &[], &[2.0])];
    let nodes = ["p = MatMul x/in layer::w", "s = Add p b", "y:0 = Mul s two"].map(node);
    model(
        17,
        graph(&[port("x/in", FLOAT, "batch 2")], &stored, &nodes, &[port("y:0", FLOAT, "batch 1")]),
    )
}

pub fn dense() -> Message {
    dense_with(floats("layer::w", &[2, 1], &[3.0, 4.0]))
}
