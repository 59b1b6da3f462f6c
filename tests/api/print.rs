//! Printing. Where NumPy has the dtype, the expected text is that of NumPy 2.4.

use std::sync::Mutex;

use cranegrad::{DType, Result, Tensor, jit};

use crate::support::{matrix, vector};

#[track_caller]
fn assert_prints(tensor: Tensor, lines: &[&str]) {
    assert_eq!(tensor.to_string(), lines.join("\n"));
}

#[test]
fn columns_line_up() -> Result<()> {
    assert_prints(vector(&[1.0, -2.5, 0.125, -0.0]), &["[ 1.    -2.5    0.125 -0.   ]"]);
    assert_prints(vector(&[0.1_f32, f32::NAN, f32::NEG_INFINITY]), &["[ 0.1  nan -inf]"]);
    assert_prints(vector(&[7, -100]), &["[   7 -100]"]);
    assert_prints(vector(&[true, true]), &["[ True  True]"]);
    assert_prints(matrix().transpose(0, 1)?, &["[[1. 4.]", " [2. 5.]", " [3. 6.]]"]);
    assert_prints(Tensor::arange(4)?.reshape([2, 1, 2])?, &["[[[0 1]]", "", " [[2 3]]]"]);
    assert_prints(Tensor::zeros([2, 0], DType::F32)?, &["[]"]);
    Ok(())
}

#[test]
fn a_wide_range_takes_exponents() {
    assert_prints(vector(&[1.0, 1000.0]), &["[   1. 1000.]"]);
    assert_prints(vector(&[1.0, 1001.0]), &["[1.000e+00 1.001e+03]"]);
    assert_prints(vector(&[1e-5, -1e100, f64::NAN]), &["[ 1.e-005 -1.e+100      nan]"]);
    assert_prints(vector(&[1e-5_f32, 1.234_567_8]), &["[9.9999997e-06 1.2345678e+00]"]);
}

#[test]
fn the_precision_is_the_most_digits() {
    let x = vector(&[1.0 / 3.0, 2.5]);
    assert_eq!(format!("{x}"), "[0.33333333 2.5       ]");
    assert_eq!(format!("{x:.2}"), "[0.33 2.5 ]");
    assert_eq!(format!("{x:.0}"), "[0. 2.]");
    assert_eq!(format!("{:.2}", vector(&[1e-5 / 3.0])), "[3.33e-06]");
}

#[test]
fn ties_between_digits_go_as_in_numpy() -> Result<()> {
    assert_prints(vector(&[2.0_f32.powi(-12), 1.0]), &["[2.4414062e-04 1.0000000e+00]"]);
    assert_prints(Tensor::from(0.015625).to(DType::F16)?, &["0.01563"]);
    Ok(())
}

#[test]
fn rank_0_prints_as_a_number() {
    let numbers = [Tensor::from(2.0), 1.5e-7.into(), 1e16.into(), (-3).into(), true.into()];
    assert_eq!(numbers.map(|x| x.to_string()), ["2.0", "1.5e-07", "1e+16", "-3", "True"]);
    assert_eq!(format!("{:8.3}", Tensor::from(-2.5)), "  -2.500");
}

#[test]
fn narrow_floats_show_their_values() -> Result<()> {
    let x = vector(&[0.1, 44.0]);
    assert_prints(x.to(DType::F16)?, &["[ 0.1 44. ]"]);
    assert_prints(x.to(DType::BF16)?, &["[ 0.10009766 44.        ]"]);
    assert_prints(x.to(DType::F8E4M3)?, &["[ 0.1015625 44.       ]"]);
    Ok(())
}

#[test]
fn long_rows_wrap_and_large_tensors_are_summarised() -> Result<()> {
    let first = "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23";
    assert_prints(Tensor::arange(26)?, &[first, " 24 25]"]);
    assert!(!Tensor::arange(1000)?.to_string().contains("..."));
    let summary = [
        "[[   0    1    2 ...  140  141  142]",
        " [ 143  144  145 ...  283  284  285]",
        " [ 286  287  288 ...  426  427  428]",
        " ...",
        " [ 572  573  574 ...  712  713  714]",
        " [ 715  716  717 ...  855  856  857]",
        " [ 858  859  860 ...  998  999 1000]]",
    ];
    assert_prints(Tensor::arange(1001)?.reshape([7, 143])?, &summary);
    Ok(())
}

#[test]
fn only_the_edges_of_a_huge_tensor_are_read() -> Result<()> {
    assert_prints(vector(&[7]).expand([1_i64 << 40])?, &["[7 7 7 ... 7 7 7]"]);
    assert_prints(Tensor::ones([1_i64 << 40], DType::F32)?, &["[1. 1. 1. ... 1. 1. 1.]"]);
    assert!(Tensor::zeros([4; 20], DType::F32)?.to_string().contains("even a summary"));
    Ok(())
}

#[test]
fn a_tensor_with_no_data_prints_its_type() -> Result<()> {
    let printed = Mutex::new(Vec::new());
    let double = jit(|x: &Tensor| {
        printed.lock().unwrap().push(x.to_string());
        x * 2
    });
    double.call(&vector(&[1.0, 2.0]).dynamic(0)?)?;
    double.call(&vector(&[1.0, 2.0, 3.0]).dynamic(0)?)?;
    assert_eq!(*printed.lock().unwrap(), ["Tensor(f64[s0=2], traced)"]);

    let failing = vector(&[1.0]).expand([1_i64 << 47])?.cumsum(0)?.to_string();
    assert!(failing.starts_with("Tensor(f64[140737488355328])"), "{failing}");
    assert!(failing.contains("cannot allocate"), "{failing}");
    Ok(())
}
