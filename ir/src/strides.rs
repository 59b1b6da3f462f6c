//! The strides of views. They never change what a graph computes: they decide whether a consumer
//! can take a value as it lies, and in a front end, whether a reshape shares its operand.
//!
//! The caller says how sizes are compared: as expressions, or by their values in one call.

use crate::{Op, Shape, Size};

/// The distance in elements between neighbours along each dim.
pub type Strides = Shape;

/// The strides of `shape` in row-major order.
pub fn row_major(shape: &[Size]) -> Strides {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}

/// Whether the elements lie in row-major order, with no gaps.
pub fn is_row_major(
    shape: &[Size],
    strides: &[Size],
    equal: &impl Fn(&Size, &Size) -> bool,
) -> bool {
    match &chunks(shape, strides, equal)[..] {
        [] => true,
        [chunk] if equal(&chunk.stride, &1.into()) => true,
        _ => is_empty(shape, equal),
    }
}

/// The strides of the view `op` of an operand with this shape and these strides. There are none if
/// a stride would be negative, or a reshape joins dims that do not follow each other.
pub fn of_view(
    op: &Op,
    shape: &[Size],
    strides: &[Size],
    equal: &impl Fn(&Size, &Size) -> bool,
) -> Option<Strides> {
    let mut result = Strides::from(strides);
    match op {
        Op::Detach | Op::Barrier => {}
        Op::Permute(order) => result = order.iter().map(|&dim| strides[dim].clone()).collect(),
        Op::Slice { dim, step, .. } => result[*dim] = &strides[*dim] * *step,
        Op::Flip(dim) if shape[*dim] == 1 => {}
        Op::Broadcast(target) => {
            let added = target.len() - shape.len();
            let stretched = (0..shape.len()).filter(|&dim| shape[dim] != target[added + dim]);
            stretched.for_each(|dim| result[dim] = 0.into());
            result.insert_many(0, std::iter::repeat_n(0.into(), added));
        }
        Op::Reshape(target) => {
            let regrouped = regroup(&chunks(shape, strides, equal), target, equal);
            return regrouped.or_else(|| is_empty(shape, equal).then(|| row_major(target)));
        }
        _ => return None,
    }
    Some(result)
}

/// Neighbouring dims that can be walked as one.
struct Chunk {
    len: Size,
    stride: Size,
}

fn is_empty(shape: &[Size], equal: &impl Fn(&Size, &Size) -> bool) -> bool {
    shape.iter().any(|size| equal(size, &0.into()))
}

/// The chunks of a layout, innermost first.
fn chunks(shape: &[Size], strides: &[Size], equal: &impl Fn(&Size, &Size) -> bool) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    for (size, stride) in shape.iter().zip(strides).rev() {
        match chunks.last_mut() {
            Some(last) if equal(stride, &(&last.len * &last.stride)) => last.len = &last.len * size,
            _ if equal(size, &1.into()) => {}
            _ => chunks.push(Chunk { len: size.clone(), stride: stride.clone() }),
        }
    }
    chunks
}

/// The strides of `shape`, if no dim of it spans two of `all` the chunks.
fn regroup(
    all: &[Chunk],
    shape: &[Size],
    equal: &impl Fn(&Size, &Size) -> bool,
) -> Option<Strides> {
    let (mut chunks, mut count) = (all, Size::from(1));
    let mut strides = Strides::new();
    for size in shape.iter().rev() {
        if chunks.len() > 1 && equal(&count, &chunks[0].len) {
            (chunks, count) = (&chunks[1..], 1.into());
        }
        strides.insert(0, chunks.first().map_or(1.into(), |chunk| &count * &chunk.stride));
        count = count * size;
    }
    (chunks.len() <= 1).then_some(strides)
}

/// Whether the `views` of a value of this shape may reach one of its elements twice.
pub fn may_repeat(shape: &[Size], views: &[Op]) -> bool {
    // A dim is marked by a stride of 0 here, whatever the strides are in memory.
    let (mut shape, mut marks) = (Shape::from(shape), row_major(shape));
    let has_marks = |shape: &Shape, marks: &Strides| {
        shape.iter().zip(marks).any(|(size, mark)| *mark == 0 && *size != 1)
            && !shape.contains(&0.into())
    };
    for op in views {
        let result = op.view_shape(&shape);
        marks = match of_view(op, &shape, &marks, &Size::eq) {
            Some(strides) => strides,
            None if matches!(op, Op::Flip(_)) => marks,
            None if has_marks(&shape, &marks) => Strides::from_elem(0.into(), result.len()),
            None => row_major(&result),
        };
        shape = result;
    }
    has_marks(&shape, &marks)
}
