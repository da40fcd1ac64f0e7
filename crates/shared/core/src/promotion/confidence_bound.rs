//! An anytime-valid lower confidence bound on the true agreement rate.
//!
//! An ordinary confidence interval is valid for a single evaluation, but a team evaluates after every incident. This
//! bound uses a sequential test of the null hypothesis that the rate is `p0`. The mean likelihood ratio over all higher
//! rates is a martingale under that hypothesis, so by Ville's inequality the probability that it ever reaches `1 / (1 -
//! confidence)` is at most `1 - confidence`.

use statrs::function::beta::{beta_reg, ln_beta};

/// Returns the largest rate that is rejected at `confidence`, along with all lower rates, given `agreed_count`
/// agreements in `sample_count` samples.
pub fn compute_lower_bound(agreed_count: u32, sample_count: u32, confidence: f64) -> f64 {
    let (mut low, mut high) = (0.0, f64::from(agreed_count) / f64::from(sample_count.max(1)));
    while high - low > 1e-7 {
        let middle = (low + high) / 2.0;
        *(if is_rate_rejected(agreed_count, sample_count, middle, confidence) { &mut low } else { &mut high }) = middle;
    }
    low
}

/// Returns whether the test rejects the rate `p0` as too low: whether the mean over p in (p0, 1) of (p/p0)^k
/// ((1-p)/(1-p0))^(n-k) reaches 1 / (1 - confidence), where k is `agreed_count` and n is `sample_count`.
pub(super) fn is_rate_rejected(agreed_count: u32, sample_count: u32, p0: f64, confidence: f64) -> bool {
    if p0 <= 0.0 || p0 >= 1.0 {
        return p0 <= 0.0;
    }
    let (successes, failures) = (f64::from(agreed_count), f64::from(sample_count - agreed_count));
    let ln_integral =
        ln_beta(successes + 1.0, failures + 1.0) + beta_reg(failures + 1.0, successes + 1.0, 1.0 - p0).ln();
    let ln_mean = ln_integral - successes * p0.ln() - (failures + 1.0) * (1.0 - p0).ln();
    successes > p0 * f64::from(sample_count) && ln_mean >= -(1.0 - confidence).ln()
}
