//! Matrix products that read their operands where they lie.

use cranegrad::{Backend, ConvOptions, DType, Result, Tensor, grad, jit, jvp, vmap};

use crate::support::{assert_close, assert_like_interpreter, values, wave, with_gradients};

#[test]
fn a_narrow_weight_is_never_widened_whole() -> Result<()> {
    for (dtype, rows) in [(DType::BF16, 1), (DType::F16, 3), (DType::BF16, 40)] {
        let [x, w, b] =
            [&[rows, 130][..], &[257, 130], &[257]].map(|shape| wave(shape).to(dtype).unwrap());
        let linear = |args: &[Tensor]| args[0].linear(&args[1], Some(&args[2]));
        let args = [x, w, b];
        assert!(jit(linear).inspect(&args[..])?.planned_bytes <= 4 * rows * 257 + 64);
        assert_like_interpreter(&linear, &args, 1e-2);
    }
    Ok(())
}

#[test]
fn a_long_sum_with_a_small_result_is_done_in_parts() {
    let product = |args: &[Tensor]| args[0].matmul(&args[1])?.add(args[2].matmul(&args[1])?);
    let left = wave(&[2, 5, 9001]);
    assert_like_interpreter(
        &product,
        &[left.clone(), wave(&[2, 9001, 3]), left.cos().unwrap()],
        1e-5,
    );
}

#[test]
fn dims_that_lie_apart_are_joined_without_a_copy() -> Result<()> {
    let heads =
        |args: &[Tensor]| args[0].transpose(1, 2)?.reshape([2 * 9, 3 * 20])?.matmul(&args[1]);
    let args = [wave(&[2, 3, 9, 20]), wave(&[60, 7])];
    assert!(jit(heads).inspect(&args[..])?.kernels.is_empty());
    assert_like_interpreter(&heads, &args, 1e-5);
    Ok(())
}

#[test]
fn stacked_windows_keep_their_values_when_their_source_is_written() -> Result<()> {
    let product = jit(|(x, w): (&Tensor, &Tensor)| {
        let windows = Tensor::stack([x.narrow(0, 0, 8)?, x.narrow(0, 1, 8)?], 0)?;
        x.narrow(0, 2, 3)?.copy_(0)?;
        windows.matmul(w)
    });
    let (x, ones) = (Tensor::arange(9)?.to(DType::F32)?, Tensor::ones([8, 1], DType::F32)?);
    assert_eq!(values(&product.call((&x, &ones))?), [28.0, 36.0]);
    assert_eq!(values(&product.call((&x, &ones))?), [19.0, 27.0]);
    Ok(())
}

fn convolution(options: ConvOptions) -> impl Fn(&[Tensor]) -> Result<Tensor> {
    move |args| args[0].conv2d_with(&args[1], None, options.clone())
}

#[test]
fn a_convolution_stores_no_patches() -> Result<()> {
    let (padded, args) = (
        convolution(ConvOptions::default().padding(&[1])),
        [wave(&[4, 8, 20, 21]), wave(&[8, 8, 3, 3])],
    );
    let report = jit(|args: &[Tensor]| with_gradients(&padded, args)).inspect(&args[..])?;
    let patches = 9 * 4 * 8 * 20 * 21 * 4;
    assert!(report.composites.len() == 3 && report.planned_bytes < patches * 2 / 3, "{report}");
    Ok(())
}

/// The same sums, written out tap by tap, with derivatives that the primitives give.
fn by_taps(x: &Tensor, w: &Tensor, groups: usize, [padding, dilation]: [i64; 2]) -> Result<Tensor> {
    let (x, [outputs, inputs, rows, columns]) =
        (x.pad([padding; 4], 0.0)?, <[usize; 4]>::try_from(&w.shape()[..]).unwrap());
    let side = |dim: usize, taps: usize| x.shape()[dim] - (taps - 1) * dilation as usize;
    let (batch, height, width) = (x.shape()[0], side(2, rows), side(3, columns));
    let mut sum = Tensor::from(0.0);
    for (row, column) in
        (0..rows as i64).flat_map(|row| (0..columns as i64).map(move |column| (row, column)))
    {
        let window = x.narrow(2, row * dilation, height)?.narrow(3, column * dilation, width)?;
        let window = window.reshape([batch, groups, 1, inputs, height, width])?;
        let tap = w.select(3, column)?.select(2, row)?.reshape([
            groups,
            outputs / groups,
            inputs,
            1,
            1,
        ])?;
        sum = sum.add(window.mul(tap)?.sum(&[3], false)?)?;
    }
    sum.reshape([batch, outputs, height, width])
}

#[test]
fn a_convolution_has_the_derivatives_of_its_sums() -> Result<()> {
    for (groups, settings @ [padding, dilation]) in
        [(1, [0, 1]), (2, [2, 2]), (2, [1, 1]), (1, [3, 1])]
    {
        let options =
            ConvOptions::default().groups(groups as i64).padding(&[padding]).dilation(&[dilation]);
        let args =
            vec![wave(&[2, 4, 6, 7]).to(DType::F64)?, wave(&[6, 4 / groups, 3, 2]).to(DType::F64)?];
        let all = |function: &dyn Fn(&[Tensor]) -> Result<Tensor>| {
            let loss = |args: &Vec<Tensor>| function(args)?.sin()?.sum_all();
            let penalty = |args: &Vec<Tensor>| {
                let gradients = grad(args, loss)?;
                gradients[0].square()?.sum_all()?.add(gradients[1].square()?.sum_all()?)
            };
            let each =
                vmap(&args[0].unsqueeze(1)?, |x| grad(&vec![x.clone(), args[1].clone()], loss))?;
            Ok::<_, cranegrad::Error>((
                grad(&args, loss)?,
                grad(&args, penalty)?,
                jvp(&args, &args, loss)?,
                each,
            ))
        };
        let want = all(&|args| by_taps(&args[0], &args[1], groups, settings))?;
        assert_close(&all(&convolution(options))?, &values(&want), 1e-9);
    }
    Ok(())
}

#[test]
fn a_product_that_is_read_before_an_empty_write_is_not_added_in_place() -> Result<()> {
    for chosen in [0, 1] {
        let sum = |(a, b): (&Tensor, &Tensor)| {
            let products = [a.matmul(a)?, a.matmul(b)?];
            let columns = products[chosen].sum(&[0], true)?;
            products[chosen].narrow(0, 0, 0)?.copy_(b.narrow(0, 0, 0)?)?;
            products[0].add(&products[1])?.add(columns)
        };
        let (a, b) = (wave(&[4, 4]), wave(&[4, 4]).cos()?);
        let want = jit(sum).backend(Backend::Interpreter).call((&a, &b))?;
        assert_close(&jit(sum).backend(Backend::Checked).call((&a, &b))?, &values(&want), 1e-5);
    }
    Ok(())
}

#[test]
fn a_convolution_takes_no_tangent_that_is_not_there_and_an_empty_input() -> Result<()> {
    let x = Tensor::from_slice(&[1.0, f32::INFINITY, 2.0, 3.0, 4.0], [1, 1, 5])?;
    let w = Tensor::full([1, 1, 3], 0.25, DType::F32)?;
    assert_eq!(values(&jvp(&x, &x.full_like(1)?, |x| x.conv1d(&w, None))?.1), [0.75; 3]);

    let (empty, padded) =
        (Tensor::zeros([0, 1, 0], DType::F32)?, ConvOptions::default().padding(&[2]));
    let loss = |(x, w): &(Tensor, Tensor)| x.conv1d_with(w, None, padded.clone())?.sum_all();
    assert_eq!(values(&grad(&(empty, w), loss)?), [0.0; 3]);
    Ok(())
}
