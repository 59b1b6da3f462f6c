//! Bags and scatters at sizes that threads share.

use cranegrad::cuda::Architecture;
use cranegrad::{
    BagMode, DType, EmbeddingBagOptions, ErrorKind, Result, Tensor, counters, eval, jit,
};

use crate::support::{assert_fails, assert_like_interpreter, values, vector, wave};

const MODES: [BagMode; 3] = [BagMode::Sum, BagMode::Mean, BagMode::Max];

/// So many positions below `bound`, with repeats.
fn positions(count: i64, bound: i64) -> Result<Tensor> {
    Tensor::arange(count)?.square()?.remainder(bound)
}

fn pool(table: &Tensor, indices: &Tensor, offsets: &Tensor, mode: BagMode) -> Result<Tensor> {
    indices.embedding_bag_with(table, Some(offsets), EmbeddingBagOptions::default().mode(mode))
}

#[test]
fn bags_of_any_table_are_the_interpreters() -> Result<()> {
    let (indices, offsets) = (positions(300, 41)?, vector(&[0_i64, 0, 7, 8, 250, 300]));
    for table in [wave(&[41, 83]), wave(&[83, 41]).transpose(0, 1)?] {
        for mode in MODES {
            let pooled = |x: &[Tensor]| pool(&x[0], &indices, &offsets, mode);
            assert_like_interpreter(&pooled, std::slice::from_ref(&table), 1e-5);
        }
    }
    let weighted = |x: &[Tensor]| {
        let options = EmbeddingBagOptions::default().mode(BagMode::Sum).per_sample_weights(&x[1]);
        indices.embedding_bag_with(&x[0], Some(&offsets), options)
    };
    assert_like_interpreter(&weighted, &[wave(&[41, 83]), wave(&[300])], 1e-5);
    Ok(())
}

#[test]
fn a_gpu_finds_the_same_peaks_among_ties_and_nans() -> Result<()> {
    let table = vector(&[f32::NAN, 2.0, 2.0, f32::NEG_INFINITY, -1.0]).reshape([5, 1])?;
    let (indices, offsets) = (vector(&[0_i64, 1, 4, 0, 2, 1, 3, 0]), vector(&[0_i64, 2, 2, 6]));
    let peaks =
        jit(|[table, indices, offsets]: &[Tensor; 3]| pool(table, indices, offsets, BagMode::Max));
    let (on_cpu, gpu) = ([table, indices, offsets], simulated_gpu::new(Architecture::Sm80));
    let on_gpu = on_cpu.clone().map(|x| x.to_device(gpu).unwrap());
    for operands in [on_cpu, on_gpu] {
        assert_eq!(format!("{:?}", values(&peaks.call(&operands)?)), "[NaN, 0.0, 2.0, -inf]");
    }
    Ok(())
}

#[test]
fn bags_store_none_of_the_rows_that_they_read() -> Result<()> {
    let table = wave(&[1000, 256]).to(DType::BF16)?;
    let (indices, offsets) = (positions(20_000, 1000)?, vector(&[0_i64, 9000]));
    eval(&[table.clone(), indices.clone()])?;
    for mode in MODES {
        let pooled = jit(|table: &Tensor| pool(table, &indices, &offsets, mode));
        let before = counters();
        pooled.call(&table)?;
        let bytes = (counters() - before).allocated_bytes;
        assert!(bytes < 500_000, "{mode:?} took {bytes} bytes");
    }
    Ok(())
}

#[test]
fn an_index_outside_the_table_is_refused() {
    for mode in MODES {
        for (rows, index) in [(3, 3_i64), (3, -1), (0, 0)] {
            let pooled = pool(&wave(&[rows, 2]), &vector(&[index]), &vector(&[0_i64]), mode);
            assert_fails(pooled.and_then(|x| eval(&x)), ErrorKind::Index, "embedding_bag");
        }
    }
}

#[test]
fn a_scatter_by_strips_adds_in_the_order_of_its_rows() -> Result<()> {
    let (rows, width) = (1500, 192);
    let base = wave(&[7, width]).to(DType::F32)?;
    let (index, updates) = (positions(rows as i64, 7)?, wave(&[rows, width]).to(DType::F32)?);
    let (mut want, terms) = (base.to_vec::<f32>()?, updates.to_vec::<f32>()?);
    for (row, terms) in index.to_vec::<i64>()?.into_iter().zip(terms.chunks(width)) {
        want[row as usize * width..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    assert!(base.index_add(0, &index, &updates)?.to_vec::<f32>()? == want);
    let stray = base.index_add(0, &index.add(3)?, &updates).and_then(|x| eval(&x));
    assert_fails(stray, ErrorKind::Index, "index 7");
    Ok(())
}
