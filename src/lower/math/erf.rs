//! The error function, from two polynomials, with neither an exponential nor a division.

use super::real::{Constants, Real};

/// `P` in `erf x ≈ x + x P(x²)`, fitted for relative error on `|x| ≤ 1`.
const NEAR: Constants = Constants {
    single: &[
        0.12837917,
        -0.37612626,
        0.11283579,
        -0.026853347,
        0.0051871645,
        -0.0007997885,
        7.80705e-5,
    ],
    double: &[
        0.12837916709551256,
        -0.37612638903183343,
        0.1128379167093694,
        -0.02686617064195554,
        0.005223977596685449,
        -0.0008548325481342805,
        0.00012055280341606776,
        -1.4924461595958959e-5,
        1.6444084947273974e-6,
        -1.6183347796154135e-7,
        1.3613220861113694e-8,
        -7.599870205743307e-10,
    ],
};

/// `Q` in `erf x ≈ 1 - Q(x - 1)⁴`, fitted for the absolute error of `erf` from 1 to 4 (single) or
/// 6 (double). The fourth root of `erfc` decays gently enough for a polynomial to follow it.
/// In double precision the weight has a floor of 10⁻¹¹, so that the tail rounds to exactly one.
const FAR: Constants = Constants {
    single: &[
        0.62976956,
        -0.41549042,
        0.004395837,
        0.050438497,
        -0.0028378228,
        -0.0065819584,
        0.0020205881,
        -0.00019236219,
    ],
    double: &[
        0.6297695139034098,
        -0.41548532216164885,
        0.0043157217278093,
        0.05089054940316778,
        -0.004030979240356069,
        -0.004930831432913219,
        0.0007768021490960907,
        0.00029609451610032285,
        -7.335927852615792e-5,
        -9.569567421160662e-6,
        3.7042166039117706e-6,
        1.943818930312339e-7,
        -9.137200233203591e-8,
        -3.255740693166877e-8,
        1.2402888992707881e-8,
        -7.722855887366582e-10,
        -2.7467003250068556e-10,
        6.463379237347727e-11,
        -5.749923101234104e-12,
        1.9763139021513696e-13,
    ],
};

pub(super) fn erf(x: Real) -> Real {
    let one = x.constant(1.0);
    // At the end of the fitted interval, the result already rounds to one.
    let magnitude = x.abs().at_most(x.by_precision(4.0, 6.0));
    let near = (magnitude * magnitude).polynomial(&NEAR).mul_add(magnitude, magnitude);
    let fourth_root = (magnitude - one).polynomial(&FAR);
    let square_root = fourth_root * fourth_root;
    let far = (-square_root).mul_add(square_root, one);
    magnitude.less(one).select(near, far).flip_sign(x.sign())
}
