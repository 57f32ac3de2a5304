//! The flash model against the paper's drive.

use gimbal_eval::calibration;

#[test]
fn dct983_is_within_15_percent_of_the_published_figures() {
    let figures = calibration::fitted();
    let worst = figures.iter().map(|figure| figure.error().abs()).fold(0.0, f64::max);
    assert!(worst <= 0.15, "\n{}", calibration::table(&figures));
}
