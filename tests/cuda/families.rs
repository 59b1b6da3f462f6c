//! Quantised weights that are never stored, and optimisers that touch only their rows.

use cranegrad::cuda::Architecture;
use cranegrad::quantized::{self, Bits, Requantization};
use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
use cranegrad::{DType, ErrorKind, Result, Tensor, Tree, aqlm, grad, jit, tree, vjp};

use crate::support::{assert_fails, vector, wave};
use crate::{Meter, assert_same, bytes, gpu, on};

/// Asserts that a small layer and its input's gradient are right, and that a large one takes under a third of the
/// memory of its dense weight. `layer` makes one of so many outputs and inputs.
fn assert_decoded<L: Tree + 'static>(
    layer: impl Fn(usize, usize) -> Result<L>,
    forward: fn(&L, &Tensor) -> Result<Tensor>,
) -> Result<()> {
    const LARGE: usize = 2048;
    let step = jit(|(layer, x): (&L, &Tensor)| {
        let (output, pullback) = vjp(x, |x| forward(layer, x))?;
        Ok((pullback.call(&output)?, output))
    });
    let (small, large) = (layer(70, 160)?, layer(LARGE, LARGE)?);
    for rows in [1, 7] {
        let x = wave(&[rows, 160]);
        assert_same(
            &step.call((&on(gpu(), &small), &on(gpu(), &x)))?,
            &step.call((&small, &x))?,
            1e-4,
        );
        let report = step.inspect_ptx((&large, &wave(&[rows, LARGE])), Architecture::Sm80)?;
        assert!(report.planned_bytes < 4 * LARGE * LARGE / 3, "{rows} rows: {report}");
    }
    Ok(())
}

#[test]
fn levels_of_8_and_4_bits_are_decoded_as_they_are_read() -> Result<()> {
    [Bits::Eight, Bits::Four].into_iter().try_for_each(|bits| {
        let layer = |outputs, inputs| {
            quantized::Linear::quantize(&wave(&[outputs, inputs]), None, bits, 32)
        };
        assert_decoded(layer, quantized::Linear::forward)
    })
}

#[test]
fn aqlm_codes_are_decoded_as_they_are_read() -> Result<()> {
    for (books, entries, height, dtype) in [(2, 256, 1, DType::I8), (1, 1024, 2, DType::I16)] {
        let parts = |outputs: usize, inputs: usize| {
            let codes = wave(&[outputs / height, inputs / 8, books]).mul(127)?.to(dtype)?;
            Ok([codes, wave(&[books, entries, height, 8]), wave(&[outputs / height, 1, 1, 1])])
        };
        assert_decoded(parts, |[codes, books, scales], x| {
            aqlm::linear(x, codes, books, scales, None, aqlm::Route::Gemm)
        })?;
        let packed = |outputs, inputs| {
            let [codes, books, scales] = parts(outputs, inputs)?;
            aqlm::Linear::new(&codes, &books, &scales, None)
        };
        assert_decoded(packed, aqlm::Linear::forward)?;
    }
    Ok(())
}

#[test]
fn an_8_bit_matmul_keeps_its_operands_narrow() -> Result<()> {
    let product = jit(|[x, weight]: &[Tensor; 2]| {
        quantized::matmul(x, 3, weight, -2, None, &Requantization::new(1 << 30, -9, 0), true)
    });
    let args = [7, 96].map(|rows| wave(&[rows, 256]).mul(127).unwrap().to(DType::I8).unwrap());
    assert_same(&product.call(&on(gpu(), &args))?, &product.call(&args)?, 0.0);
    assert!(product.inspect(&on(gpu(), &args))?.planned_bytes < 96 * 256);
    Ok(())
}

/// Two tables, their states, the indices and the offsets.
type Embeddings = (Vec<Tensor>, Vec<Tensor>, Tensor, Tensor);

fn embeddings(rows: usize, dtype: DType) -> Result<Embeddings> {
    let tables = vec![wave(&[rows, 16]).to(dtype)?, wave(&[rows, 3]).to(dtype)?];
    let states = vec![wave(&[rows]).abs()?, wave(&[rows]).square()?];
    Ok((tables, states, vector(&[9_i64, 2, 9, 9, 0, 7, 7]), vector(&[0_i64, 3, 4, 4, 7])))
}

fn loss((tables, states, indices, offsets): &Embeddings, optimizer: Optimizer) -> Result<Tensor> {
    let options = BagOptions::default().optimizer(optimizer).learning_rate(0.25).state(states);
    table_batched_embedding_bag(tables, indices, offsets, options)?.square()?.sum_all()
}

fn train(all: &Embeddings, optimizer: Optimizer) -> Result<()> {
    let (tables, states, indices, offsets) = all.clone();
    let with =
        |tables: &Vec<Tensor>| (tables.clone(), states.clone(), indices.clone(), offsets.clone());
    grad(&tables, |tables| loss(&with(tables), optimizer)).map(drop)
}

#[test]
fn a_fused_optimiser_touches_only_its_rows() -> Result<()> {
    let meter = Meter::new();
    for (optimizer, dtype) in
        [(Optimizer::Sgd, DType::BF16), (Optimizer::RowwiseAdagrad, DType::F32)]
    {
        let step = jit(|all: &Embeddings| train(all, optimizer));
        let host = embeddings(20_000, dtype)?;
        let (compiled, mut taped) = (on(meter.device, &host), on(meter.device, &host));
        taped.0 = tree::map(&taped.0, Tensor::with_grad)?;
        cranegrad::eval(&(compiled.clone(), taped.clone()))?;
        for _ in 0..3 {
            step.call(&host)?;
            let in_jit = meter.total(|| step.call(&compiled).map(|()| compiled.clone()))?.1;
            let by_tape =
                meter.total(|| loss(&taped, optimizer)?.backward().map(|()| taped.clone()))?.1;
            let moved = [in_jit.moved_bytes, by_tape.moved_bytes];
            assert!(
                moved.iter().all(|&own| own < bytes(&host.1[0]) / 2),
                "{optimizer:?}: {moved:?}"
            );
        }
        for got in [compiled, taped] {
            assert_same(&got, &host, if dtype == DType::F32 { 1e-5 } else { 1e-2 });
        }
    }
    Ok(())
}

#[test]
fn a_step_that_fails_afterwards_leaves_the_tables_as_they_were() -> Result<()> {
    let step = jit(|all: &Embeddings| {
        train(all, Optimizer::RowwiseAdagrad)?;
        let row = all.0[1].select(0, 7)?;
        row.ensure(&row.gt(100)?, "too small")
    });
    let moved = on(gpu(), &embeddings(10, DType::F32)?);
    for _ in 0..2 {
        assert_fails(step.call(&moved), ErrorKind::Argument, "too small");
        assert_same(&moved, &embeddings(10, DType::F32)?, 0.0);
    }
    Ok(())
}
