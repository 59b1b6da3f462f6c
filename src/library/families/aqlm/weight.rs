//! A quantised weight whose parts fit each other.

use cranegrad::custom::CustomOp;
use cranegrad::{DType, Result, Size, Tensor};

use super::matmul::AqlmMatmul;
use super::packing::Packing;
use super::{Route, blocks, require};

/// The most rows for which [`Route::Auto`] does not decode the weight.
const GEMV_ROWS: i64 = 6;

pub(super) struct Weight<'a> {
    codes: &'a Tensor,
    /// `None` if the codes are as they were given.
    packing: Option<Packing>,
    codebooks: &'a Tensor,
    scales: &'a Tensor,
    /// The number of blocks down and across.
    grid: [Size; 2],
    /// The height and the width of a block.
    block: [Size; 2],
}

impl<'a> Weight<'a> {
    pub fn new(
        codes: &'a Tensor,
        packing: Option<Packing>,
        codebooks: &'a Tensor,
        scales: &'a Tensor,
    ) -> Result<Weight<'a>> {
        let shape = packing.map_or_else(|| Ok(codes.sizes()), |packing| packing.shape_of(codes))?;
        require!(shape.len() == 3, Shape, "the codes must have the shape [out/go, in/gi, K]");
        let has_blocks = codebooks.rank() == 4;
        require!(has_blocks, Shape, "the codebooks must have the shape [K, 2^b, go, gi]");
        let (books, entries) = (codebooks.size(0)?, codebooks.size(1)?.get());
        require!(shape[2] == books, Shape, "each block needs one code for each codebook");
        let is_legal = (1..=16).any(|bits| entries == 1 << bits);
        require!(is_legal, Shape, "a codebook's size must be a power of two from 2 to 65536");
        let storage = if entries <= 256 { DType::I8 } else { DType::I16 };
        require!(codes.dtype() == storage, DType, "codes for {entries} entries must be {storage}");
        require!(codebooks.dtype().is_float(), DType, "the codebooks must be floats");

        let grid = [shape[0].clone(), shape[1].clone()];
        let block = [codebooks.size(2)?, codebooks.size(3)?];
        let weight = Weight { codes, packing, codebooks, scales, grid, block };
        weight.check("the scales", scales, &[shape[0].clone(), 1.into(), 1.into(), 1.into()])?;
        Ok(weight)
    }

    pub fn check_bias(&self, bias: Option<&Tensor>) -> Result<()> {
        bias.map_or(Ok(()), |bias| self.check("the bias", bias, &[self.size(0)]))
    }

    fn check(&self, name: &str, operand: &Tensor, shape: &[Size]) -> Result<()> {
        let dtype = self.codebooks.dtype();
        require!(operand.sizes() == shape, Shape, "{name} must have the shape {shape:?}");
        require!(operand.dtype() == dtype, DType, "{name} must be {dtype}, as the codebooks are");
        Ok(())
    }

    fn size(&self, dim: usize) -> Size {
        &self.grid[dim] * &self.block[dim]
    }

    pub fn dense(&self) -> Result<Tensor> {
        let codes = Packing::undo(self.packing, self.codes)?;
        let blocks = blocks::decode(&codes, &widened(self.codebooks)?)?;
        blocks::joined(&blocks.mul(widened(self.scales)?)?)?.to(self.codebooks.dtype())
    }

    /// `input · Wᵀ + bias`. Scaling the sums, and not the weight, spares the scales' gradient a
    /// matmul.
    pub fn apply(&self, input: &Tensor, bias: Option<&Tensor>, route: Route) -> Result<Tensor> {
        let mut leading = input.sizes();
        leading.pop();
        self.check("the input", input, &[&leading[..], &[self.size(1)]].concat())?;
        self.check_bias(bias)?;

        let rows: Size = leading.iter().product();
        let is_gemv = route == Route::Gemv || (route == Route::Auto && rows <= GEMV_ROWS);
        let matrix = widened(input)?.reshape([&rows, &self.size(1)])?;
        let matmul = AqlmMatmul { is_gemv, packing: self.packing };
        let sums = matmul.call([&matrix, self.codes, &widened(self.codebooks)?])?.remove(0);

        let scales = widened(self.scales)?.flatten(1, 3)?;
        let scaled = sums.reshape([&rows, &self.grid[0], &self.block[0]])?.mul(scales)?;
        let mut output = scaled.reshape(leading.into_iter().chain([self.size(0)]))?;
        if let Some(bias) = bias {
            output = output.add(widened(bias)?)?;
        }
        output.to(input.dtype())
    }
}

/// Narrow floats are summed in `f32`, in both directions, and rounded once.
fn widened(x: &Tensor) -> Result<Tensor> {
    x.to(x.dtype().widened())
}
