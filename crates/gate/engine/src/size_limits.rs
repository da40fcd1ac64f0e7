//! Size and nesting limits for the values that are stored in the ledger.
//!
//! The JSON parser has a recursion limit of 128, and the ledger nests each stored value inside its own objects. A value
//! near that limit would produce an unparsable line, which would break the export, the approval page and the notices
//! for all users.

use serde_json::Value;
use understudy_core::ledger::Diff;

use crate::error::Error;
use crate::tool::ToolError;

const MAX_ARGUMENT_DEPTH: usize = 32;
/// Larger than [`MAX_ARGUMENT_DEPTH`] because a diff may nest the arguments.
const MAX_DIFF_DEPTH: usize = 2 * MAX_ARGUMENT_DEPTH;
const MAX_DIFF_BYTES: usize = 4 << 20;
const MAX_REASON_CHARS: usize = 2000;

pub(crate) fn check_arguments(arguments: &Value) -> Result<(), Error> {
    if compute_depth(arguments) > MAX_ARGUMENT_DEPTH {
        return Err(Error::Invalid(format!("the arguments may be nested at most {MAX_ARGUMENT_DEPTH} deep")));
    }
    Ok(())
}

pub(crate) fn check_diff(diff: &Diff) -> Result<(), ToolError> {
    let mut values = diff.old_state.values().chain(diff.new_state.values()).flat_map(|entity| entity.values());
    if values.any(|value| compute_depth(value) > MAX_DIFF_DEPTH) {
        Err(ToolError::from_failed_check("count", format!("the diff exceeds the maximum depth of {MAX_DIFF_DEPTH}")))
    } else if serde_json::to_vec(diff).is_ok_and(|diff| diff.len() > MAX_DIFF_BYTES) {
        Err(ToolError::from_failed_check("count", "the diff exceeds the maximum size of 4 MiB"))
    } else {
        Ok(())
    }
}

/// Redacts `reason` and truncates it to [`MAX_REASON_CHARS`]. Redaction comes first, because a truncated secret no
/// longer matches its pattern.
pub(crate) fn redact_and_truncate_reason(reason: &str) -> String {
    understudy_redact::redact_text(reason.trim()).chars().take(MAX_REASON_CHARS).collect()
}

fn compute_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(compute_depth).max().unwrap_or_default(),
        Value::Object(fields) => 1 + fields.values().map(compute_depth).max().unwrap_or_default(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn check_diff_rejects_excessive_depth_or_size() {
        let build_nested_array = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
        for (value, is_within_limits) in
            [(build_nested_array(64), true), (build_nested_array(65), false), ("x".repeat(4 << 20).into(), false)]
        {
            let old_state = [("1".into(), [("column".into(), value)].into_iter().collect())].into();
            assert_eq!(check_diff(&Diff { old_state, ..Diff::default() }).is_ok(), is_within_limits);
        }
    }
}
