//! The `entity`, `fields` and `count` checks. They validate the diff, because arguments that match the schema can still
//! produce an incorrect change.

use serde_json::Value;
use understudy_config::gate::EntityCheck;
use understudy_core::actor::matches_wildcard;
use understudy_core::ledger::Diff;

use crate::call::CallContext;
use crate::check_failure::CheckFailure;
use crate::plan::WritePlan;

/// The constraints that a tool's diffs must satisfy.
#[derive(Debug, Clone, Default)]
pub struct DiffChecks {
    pub entity: Option<EntityCheck>,
    /// Patterns for the fields that may change, in which `*` matches any text. `None` allows all fields.
    pub fields: Option<Vec<String>>,
    pub max_affected: usize,
}

impl DiffChecks {
    /// Returns the failures of the tool-specific checks in `plan`, followed by those of the generic checks. `plan` must
    /// be unmasked.
    pub(crate) fn check_plan(&self, plan: &WritePlan, arguments: &Value, context: &CallContext) -> Vec<CheckFailure> {
        let generic_failures =
            [self.check_entity(&plan.diff, arguments, context), self.check_fields(plan), self.check_count(&plan.diff)];
        plan.check_failures.iter().cloned().chain(generic_failures.into_iter().flatten()).collect()
    }

    /// Checks that the configured column or argument equals the value in `context`. A column is checked in both the old
    /// and the new state, so that a write cannot move a row from or to another entity.
    pub(crate) fn check_entity(&self, diff: &Diff, arguments: &Value, context: &CallContext) -> Option<CheckFailure> {
        let EntityCheck { column, argument, context: key } = self.entity.as_ref()?;
        let Some(expected) = context.get(key) else {
            return Some(CheckFailure::new("entity", format!("the call's context is missing the key `{key}`")));
        };
        let name = column.as_ref().or(argument.as_ref())?;
        let is_match = if column.is_some() {
            let mut rows = diff.old_state.values().chain(diff.new_state.values());
            rows.all(|row| row.get(name).is_some_and(|value| value_matches(value, expected)))
        } else {
            value_matches(&arguments[name], expected)
        };
        let format_detail = || format!("`{name}` does not match context.{key} (expected {expected})");
        (!is_match).then(|| CheckFailure::new("entity", format_detail()))
    }

    fn check_fields(&self, plan: &WritePlan) -> Option<CheckFailure> {
        let allowed_patterns = self.fields.as_ref()?;
        let disallowed_fields =
            plan.fields.iter().filter(|field| !allowed_patterns.iter().any(|pattern| matches_wildcard(pattern, field)));
        let disallowed_fields: Vec<_> = disallowed_fields.take(10).map(String::as_str).collect();
        let format_detail = || {
            format!(
                "the write changes {} (allowed fields: {})",
                disallowed_fields.join(", "),
                allowed_patterns.join(", ")
            )
        };
        (!disallowed_fields.is_empty()).then(|| CheckFailure::new("fields", format_detail()))
    }

    fn check_count(&self, diff: &Diff) -> Option<CheckFailure> {
        let (affected_count, max_affected) = (diff.affected_ids.len(), self.max_affected);
        if affected_count > max_affected {
            Some(CheckFailure::new(
                "count",
                format!("the write affects {affected_count} entities (max_affected is {max_affected})"),
            ))
        } else {
            (diff.old_state == diff.new_state).then(|| CheckFailure::new("count", "the write changes nothing"))
        }
    }
}

/// Returns whether `value` is a string or number equal to `expected`, or a non-empty array of such values.
fn value_matches(value: &Value, expected: &str) -> bool {
    match value {
        Value::String(text) => text == expected,
        Value::Number(number) => number.to_string() == expected,
        Value::Array(items) => !items.is_empty() && items.iter().all(|item| value_matches(item, expected)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn check_plan_enforces_entity_fields_and_count() {
        let entity = EntityCheck { column: Some("owner".into()), argument: None, context: "customer".into() };
        let checks =
            DiffChecks { entity: Some(entity), fields: Some(vec!["e*l".into(), "owner".into()]), max_affected: 1 };
        let build_row = |owner: Value, email: &str| json!({"owner": owner, "email": email, "plan": "free"});
        let (old, new) = (build_row(json!(7), "a"), build_row(json!(7), "b"));
        for (before, after, expected) in [
            (json!({"1": old}), json!({"1": new}), &[][..]),
            (json!({"1": build_row(json!("7"), "a")}), json!({"1": build_row(json!("7"), "b")}), &[]),
            (json!({"1": build_row(json!(8), "a")}), json!({"1": new}), &["entity"]),
            (json!({"1": old}), json!({"1": build_row(json!(8), "a")}), &["entity"]),
            (json!({"1": build_row(Value::Null, "a")}), json!({"1": build_row(Value::Null, "b")}), &["entity"]),
            (json!({"1": {"email": "a"}}), json!({"1": {"email": "b"}}), &["entity"]),
            (json!({"1": old}), json!({}), &["fields"]),
            (json!({"1": old}), json!({"1": old}), &["count"]),
            (json!({}), json!({}), &["count"]),
            (json!({"1": old, "2": old}), json!({"1": new, "2": new}), &["count"]),
        ] {
            let mut diff = Diff::default();
            (diff.old_state, diff.new_state) = serde_json::from_value(json!([before, after])).unwrap();
            diff.affected_ids = diff.old_state.keys().cloned().collect();
            let plan = WritePlan::from_diff(diff);
            let check_failures =
                checks.check_plan(&plan, &json!({"owner": 7}), &[("customer".into(), "7".into())].into());
            assert_eq!(
                check_failures.iter().map(|failure| &failure.check).collect::<Vec<_>>(),
                expected,
                "{before} to {after}"
            );
            assert_eq!(checks.check_plan(&plan, &json!({}), &CallContext::new())[0].check, "entity");
        }
    }
}
