//! The bits of the narrow floats.

use half::{bf16, f16};

use cranegrad_ir::{DType, FloatFormat};

fn format(dtype: DType) -> FloatFormat {
    dtype.narrow_format().unwrap()
}

#[test]
fn sixteen_bit_formats_agree_with_the_half_crate() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for bits in 0..=u16::MAX {
        assert!(same(format(DType::F16).decode(bits.into()), f16::from_bits(bits).to_f32()));
        assert!(same(format(DType::BF16).decode(bits.into()), bf16::from_bits(bits).to_f32()));
    }
    // The stride lands on every tie of both formats, and on either side of each.
    let probes = (0..=u32::MAX).step_by(1 << 12).flat_map(|b| [b, b + 1, b.wrapping_sub(1)]);
    for value in probes.map(f32::from_bits).filter(|value| !value.is_nan()) {
        assert_eq!(format(DType::F16).encode(value), f16::from_f32(value).to_bits().into());
        assert_eq!(format(DType::BF16).encode(value), bf16::from_f32(value).to_bits().into());
    }
}

#[test]
fn eight_bit_formats_have_their_published_ranges() {
    let round = |dtype, value| format(dtype).decode(format(dtype).encode(value));
    assert_eq!(round(DType::F8E4M3, 1e9), 448.0);
    assert_eq!(round(DType::F8E4M3, 0.0015), 2f32.powi(-9));
    assert_eq!(round(DType::F8E5M2, 57344.0), 57344.0);
    assert_eq!(round(DType::F8E5M2, -1e9), f32::NEG_INFINITY);
    assert!(round(DType::F8E4M3, f32::NAN).is_nan());
}
