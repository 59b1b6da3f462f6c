//! A file as protobuf fields: its limits, and copies of it that keep the fields which are not understood.

use std::io::Read;
use std::path::Path;

use prost::Message as _;
use prost::bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto;
use crate::error::{Error, Result, ensure, error};
use crate::library::replace::io_error;

/// What protobuf allows.
const MAX_BYTES: u64 = i32::MAX as u64;
/// A field of two bytes can take hundreds once it is decoded.
const MAX_FIELDS: usize = 1 << 22;
/// The most graphs within the main one, one inside the other.
const MAX_NESTING: usize = 8;

/// The messages that lead to tensors, or that can repeat.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    Initializer,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

struct Field<'a> {
    number: u32,
    /// With its key.
    whole: &'a [u8],
    /// Present if it has a length.
    contents: Option<&'a [u8]>,
}

/// Given a tensor, and whether it is an initialiser of the main graph, gives any new bytes for its elements.
type Replacer<'a> = dyn FnMut(&proto::Tensor, bool) -> Result<Option<Bytes>> + 'a;

pub(super) fn read(path: &Path) -> Result<Bytes> {
    let (file, mut bytes) = (std::fs::File::open(path).map_err(io_error)?, Vec::new());
    let len = file.metadata().map_err(io_error)?.len();
    check_length(len)?;
    bytes.try_reserve_exact(len as usize).map_err(|cause| error!(OutOfMemory, "{cause}"))?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(io_error)?;
    Ok(bytes.into())
}

pub(super) fn check_length(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, Limit, "{bytes} bytes are more than one ONNX file can hold, 2 GiB");
    Ok(())
}

pub(super) fn decode(bytes: &Bytes) -> Result<proto::Model> {
    check_length(bytes.len() as u64)?;
    let is_pointer = bytes.starts_with(b"version https://git-lfs");
    ensure!(!is_pointer, Format, "it is a Git LFS pointer, and not the model; run `git lfs pull`");
    check_limits(Message::Model, bytes, 0, &mut 0)?;
    proto::Model::decode(bytes.clone()).map_err(malformed)
}

/// A copy of `model`, with the data of some tensors replaced.
pub(super) fn with_tensors(model: &[u8], replace: &mut Replacer) -> Result<Vec<u8>> {
    rewritten(Message::Model, model, 0, replace)
}

fn check_limits(message: Message, bytes: &[u8], graphs: usize, count: &mut usize) -> Result<()> {
    let graphs = graphs + usize::from(message == Message::Graph);
    ensure!(graphs <= MAX_NESTING + 1, Limit, "its graphs nest over {MAX_NESTING} deep");
    for field in fields(bytes) {
        let field = field?;
        *count += 1;
        ensure!(*count <= MAX_FIELDS, Limit, "it has over {MAX_FIELDS} fields");
        if let Some((inner, contents)) = message.inner(field.number, graphs).zip(field.contents) {
            check_limits(inner, contents, graphs, count)?;
        }
    }
    Ok(())
}

fn rewritten(
    message: Message,
    bytes: &[u8],
    graphs: usize,
    replace: &mut Replacer,
) -> Result<Vec<u8>> {
    let (graphs, mut copy) = (graphs + usize::from(message == Message::Graph), Vec::new());
    let mut data = None;
    if let Message::Tensor | Message::Initializer = message {
        let tensor = proto::Tensor::decode(bytes).map_err(malformed)?;
        data = replace(&tensor, message == Message::Initializer)?;
    }
    for field in fields(bytes) {
        let Field { number, whole, contents } = field?;
        match message.inner(number, graphs).zip(contents) {
            Some((inner, contents)) if inner != Message::ValueInfo => {
                append(&mut copy, number, &rewritten(inner, contents, graphs, replace)?)
            }
            _ if data.is_some() && proto::Tensor::DATA_FIELDS.contains(&number) => {}
            _ => copy.extend_from_slice(whole),
        }
    }
    data.inspect(|data| append(&mut copy, proto::Tensor::RAW_DATA_FIELD, data));
    Ok(copy)
}

impl Message {
    /// What the field with this `number` holds, within so many `graphs`.
    fn inner(self, number: u32, graphs: usize) -> Option<Message> {
        Some(match (self, number) {
            (Message::Model, 7) | (Message::Attribute, 6) => Message::Graph,
            (Message::Graph, 1) => Message::Node,
            (Message::Graph, 5) if graphs == 1 => Message::Initializer,
            (Message::Graph | Message::Attribute, 5) => Message::Tensor,
            (Message::Graph, 11 | 12) => Message::ValueInfo,
            (Message::Node, 5) => Message::Attribute,
            (Message::ValueInfo, 2) => Message::Type,
            (Message::Type, 1) => Message::TensorType,
            (Message::TensorType, 2) => Message::Shape,
            _ => return None,
        })
    }
}

fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<Field<'_>>> {
    std::iter::from_fn(move || (!rest.is_empty()).then(|| next_field(&mut rest)))
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>> {
    let (start, mut contents) = (*rest, None);
    let (number, wire_type) = decode_key(rest).map_err(malformed)?;
    if wire_type == WireType::LengthDelimited {
        let (len, left) = (decode_varint(rest).map_err(malformed)?, rest.len());
        ensure!(
            len <= left as u64,
            Format,
            "it is truncated, or no ONNX model: a field has {left} of its {len} bytes"
        );
        contents = rest.split_off(..len as usize);
    } else {
        skip_field(wire_type, number, rest, DecodeContext::default()).map_err(malformed)?;
    }
    Ok(Field { number, whole: &start[..start.len() - rest.len()], contents })
}

fn append(message: &mut Vec<u8>, number: u32, contents: &[u8]) {
    prost::encoding::encode_key(number, WireType::LengthDelimited, message);
    prost::encoding::encode_varint(contents.len() as u64, message);
    message.extend_from_slice(contents);
}

fn malformed(cause: prost::DecodeError) -> Error {
    error!(Format, "it is damaged, or no ONNX model: {cause}")
}
