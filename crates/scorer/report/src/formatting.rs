//! Formats counts, percentages and durations for display.

/// The placeholder for a value that cannot be computed.
pub const UNKNOWN: &str = "–";

/// Formats `count` followed by `noun`, which is pluralized unless `count` is 1.
pub fn format_count(count: usize, noun: &str) -> String {
    let plural_suffix = if noun.ends_with('s') { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural_suffix })
}

/// Formats `ratio` as a percentage. It rounds down, so that 79.96% is never displayed as meeting a threshold of 80%.
pub fn format_percent(ratio: f64) -> String {
    format!("{}%", (ratio * 100.0 + 1e-9).floor())
}

/// Formats `part / total` as a percentage, or returns [`UNKNOWN`] if `total` is 0.
pub fn format_ratio(part: usize, total: usize) -> String {
    if total == 0 { UNKNOWN.into() } else { format_percent(part as f64 / total as f64) }
}

pub fn format_duration(seconds: u32) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}
