//! Parses and canonicalizes Kubernetes quantities, such as `500m` and `2Gi`.

/// A sequence of unit suffixes. The first suffix has the value `1 / divisor`, and each later one is `base` times larger
/// than the one before it.
struct UnitScale {
    divisor: f64,
    base: f64,
    suffixes: &'static [&'static str],
}

const DECIMAL_SCALE: UnitScale =
    UnitScale { divisor: 1000.0, base: 1000.0, suffixes: &["m", "", "k", "M", "G", "T", "P"] };
const BINARY_SCALE: UnitScale = UnitScale { divisor: 1.0, base: 1024.0, suffixes: &["", "Ki", "Mi", "Gi", "Ti", "Pi"] };

/// Returns the unit scale of `text` and its value as a multiple of that scale's smallest unit.
fn parse_quantity(text: &str) -> Option<(UnitScale, f64)> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let scale = if suffix.ends_with('i') { BINARY_SCALE } else { DECIMAL_SCALE };
    let exponent = scale.suffixes.iter().position(|candidate| *candidate == suffix)?;
    let unit_count = number.parse::<f64>().ok()? * scale.base.powi(exponent as i32);
    Some((scale, unit_count))
}

/// Returns the numeric value of the quantity `text` (0.25 for `250m`), or `None` if it is not a valid quantity.
pub fn parse_amount(text: &str) -> Option<f64> {
    parse_quantity(text).map(|(scale, unit_count)| unit_count / scale.divisor)
}

/// Returns the canonical form that the API server uses for `text`: `0.5` becomes `500m`, and `1024Mi` becomes `1Gi`. An
/// invalid quantity is returned unchanged.
pub fn canonicalize_quantity(text: &str) -> String {
    let Some((UnitScale { base, suffixes, .. }, unit_count)) = parse_quantity(text) else { return text.into() };
    let (mut unit_count, mut exponent) = (unit_count.round(), 0);
    if unit_count == 0.0 {
        return "0".into();
    }
    while unit_count % base == 0.0 && exponent + 1 < suffixes.len() {
        (unit_count, exponent) = (unit_count / base, exponent + 1);
    }
    format!("{unit_count}{}", suffixes[exponent])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonicalization_preserves_amount() {
        for (text, expected) in
            [("0.5", "500m"), ("2000m", "2"), ("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1024Ti", "1Pi"), ("0Gi", "0")]
        {
            assert_eq!((canonicalize_quantity(text).as_str(), parse_amount(text)), (expected, parse_amount(expected)));
        }
        assert_eq!((parse_amount("250m"), parse_amount("2Ki"), parse_amount("1GB")), (Some(0.25), Some(2048.0), None));
    }
}
