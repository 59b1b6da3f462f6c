//! The unscaled weight as blocks, of the shape `[out / go, in / gi, go, gi]`.

use cranegrad::{DType, Result, Size, Tensor};

/// For each codebook, the entry that each block names.
fn entries(codes: &Tensor, codebooks: &Tensor) -> Result<Vec<Tensor>> {
    // The size is a power of two, so a mask gives the residue of a negative code too.
    let residues = codes.to(DType::I64)?.bitwise_and(codebooks.size(1)?.get() - 1)?;
    residues.unbind(2)
}

/// The sum of the entries that each block's codes name.
pub(super) fn decode(codes: &Tensor, codebooks: &Tensor) -> Result<Tensor> {
    let shape = [&codes.sizes()[..2], &codebooks.sizes()[2..]].concat();
    let books = codebooks.unbind(0)?.into_iter().zip(entries(codes, codebooks)?);
    let terms =
        books.map(|(book, entries)| book.index_select(0, &entries.flatten(0, 1)?)?.reshape(&shape));
    total(terms, &shape, codebooks.dtype())
}

/// `input` times the transposed weight, in one fused kernel. Each row fetches the entries anew, since
/// a weight that the rows shared would be stored.
pub(super) fn multiply(input: &Tensor, codes: &Tensor, codebooks: &Tensor) -> Result<Tensor> {
    let (rows, down, across) = (input.size(0)?, codes.size(0)?, codes.size(1)?);
    let (count, height, width) = (codebooks.size(1)?, codebooks.size(2)?, codebooks.size(3)?);
    let shape = [&rows, &down, &height, &across, &width].map(Size::clone);
    let fetch = |(book, entries): (Tensor, Tensor)| {
        let book = book.transpose(0, 1)?.expand([&rows, &down, &height, &count, &width])?;
        book.gather(3, &entries.unsqueeze(1)?.unsqueeze(3)?.expand(&shape)?)
    };
    let books = codebooks.unbind(0)?.into_iter().zip(entries(codes, codebooks)?);
    let weight = total(books.map(fetch), &shape, codebooks.dtype())?;
    let groups = input.reshape([&rows, &across, &width])?.unsqueeze(1)?.unsqueeze(1)?;
    weight.mul(groups)?.sum(&[3, 4], false)?.flatten(1, 2)
}

fn total(
    terms: impl Iterator<Item = Result<Tensor>>,
    shape: &[Size],
    dtype: DType,
) -> Result<Tensor> {
    terms.reduce(|sum, term| sum?.add(term?)).unwrap_or_else(|| Tensor::zeros(shape, dtype))
}

/// The transpose of [`decode`]: for each entry of `codebooks`, the sum of the `blocks` that name it.
pub(super) fn collect(blocks: &Tensor, codes: &Tensor, codebooks: &Tensor) -> Result<Tensor> {
    let (blocks, zeros) = (blocks.flatten(0, 1)?, codebooks.full_like(0)?);
    let books = zeros.unbind(0)?.into_iter().zip(entries(codes, codebooks)?);
    let sums = books.map(|(book, entries)| book.index_add(0, &entries.flatten(0, 1)?, &blocks));
    let sums = sums.collect::<Result<Vec<_>>>()?;
    if sums.is_empty() { Ok(zeros) } else { Tensor::stack(sums, 0) }
}

/// The matrix that `blocks` tile.
pub(super) fn joined(blocks: &Tensor) -> Result<Tensor> {
    blocks.transpose(1, 2)?.flatten(2, 3)?.flatten(0, 1)
}

/// The inverse of [`joined`], for blocks of this `shape`.
pub(super) fn cut(matrix: &Tensor, shape: &[Size]) -> Result<Tensor> {
    matrix.reshape([&shape[0], &shape[2], &shape[1], &shape[3]])?.transpose(1, 2)
}
