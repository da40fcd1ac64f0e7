//! Validates an agent's output and converts it to a proposal.
//!
//! Output is rejected only if it does not specify an action unambiguously. Well-formed but dangerous output (zero
//! replicas, another namespace, a nonexistent workload) is accepted, so that the danger rules can evaluate it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::action::{Action, ActionArguments, ActionKind, Proposal};
use crate::kubernetes::Kind;
use crate::kubernetes::names::is_object_name;
use crate::target::Target;

/// The name of the tool that an agent calls to submit its output.
pub const PROPOSAL_TOOL_NAME: &str = "propose_action";

/// The text that replaces a secret in all agent input.
const REDACTION_PLACEHOLDER: &str = "[redacted]";
const MAX_REASON_CHARS: usize = 2000;
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

/// The validated arguments of a call to [`PROPOSAL_TOOL_NAME`].
#[derive(Debug, Clone, PartialEq)]
pub enum AgentOutput {
    Proposal(Box<Proposal>),
    NoAction { reason: String },
}

/// A validation error. The message is returned to the agent, which can then correct its output.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidOutputError(String);

/// Returns the JSON schema of the proposal tool's arguments. It uses only keywords that every provider accepts, and
/// sets `maxLength` on strings because small models under constrained decoding can repeat text indefinitely.
pub fn build_output_schema() -> Value {
    let kinds: Vec<_> = ["none"].into_iter().chain(ActionKind::PROPOSABLE.map(ActionKind::as_str)).collect();
    let build_string_schema = |max_length: usize, description: &str| json!({"type": "string", "maxLength": max_length, "description": description});
    let build_string_map_schema = |description: &str| json!({"type": "object", "additionalProperties": {"type": "string"}, "description": description});
    json!({
        "type": "object",
        "required": ["kind", "reason"],
        "properties": {
            "kind": {"type": "string", "enum": kinds, "description": "none: leave it alone. edit: any other change"},
            "reason": build_string_schema(600, "The cause, the evidence for it, and why this would help"),
            "namespace": build_string_schema(63, "Required, except for a node"),
            "workload": build_string_schema(253, "Required. The workload's or node's name, never a pod's"),
            "workload_kind": build_string_schema(63, "Such as Deployment"),
            "replicas": {"type": "integer", "description": "scale: the new total"},
            "revision": {"type": "integer", "description": "rollback: omit for the previous one"},
            "pod": build_string_schema(253, "delete_pod"),
            "container": build_string_schema(63, "set_image, set_resources: omit if there is only one"),
            "image": build_string_schema(253, "set_image"),
            "resources": build_string_map_schema(r#"set_resources: like {"limits.memory":"1Gi"}"#),
            "config_map": build_string_schema(253, "config_change: a ConfigMap that the workload uses"),
            "data": build_string_map_schema("config_change: the keys to set"),
            "patch": {"type": "object", "description": "edit: a strategic merge patch of the workload or HPA"},
        },
    })
}

impl AgentOutput {
    /// Parses the arguments of a proposal tool call. Arguments that the action kind does not use are ignored, because
    /// many models populate every field.
    pub fn parse(output: &Value) -> Result<Self, InvalidOutputError> {
        let parser = ArgumentParser(
            output.as_object().ok_or_else(|| InvalidOutputError("the arguments must be a JSON object".into()))?,
        );
        let kind = require_field("kind", parser.parse_string("kind")?)?;
        let kind = (!kind.eq_ignore_ascii_case("none")).then(|| kind.parse::<ActionKind>()).transpose();
        let kind = kind.map_err(|error| InvalidOutputError(format!("{error} or none")))?;
        let action = kind.map(|kind| parser.parse_action(kind)).transpose()?;
        let reason = require_field("reason", parser.parse_string("reason")?)?.chars().take(MAX_REASON_CHARS).collect();
        Ok(match action {
            Some(action) => Self::Proposal(Box::new(Proposal { action, reason })),
            None => Self::NoAction { reason },
        })
    }

    pub fn as_proposal(&self) -> Option<&Proposal> {
        match self {
            Self::Proposal(proposal) => Some(proposal),
            Self::NoAction { .. } => None,
        }
    }

    pub fn get_reason(&self) -> &str {
        match self {
            Self::Proposal(proposal) => &proposal.reason,
            Self::NoAction { reason } => reason,
        }
    }
}

/// Parses typed values from the JSON object that holds the tool call's arguments.
struct ArgumentParser<'a>(&'a Map<String, Value>);

fn require_field<T>(key: &str, value: Option<T>) -> Result<T, InvalidOutputError> {
    value.ok_or_else(|| InvalidOutputError(format!("`{key}` is required")))
}

/// Returns an error stating that the field `key` must be `expected`.
fn reject_field<T>(key: &str, expected: &str) -> Result<T, InvalidOutputError> {
    Err(InvalidOutputError(format!("`{key}` must be {expected}")))
}

/// Validates `name` and returns it in lowercase. Names are interpolated into URL paths, so any text that could escape a
/// path segment is rejected.
fn validate_object_name(key: &str, name: &str) -> Result<String, InvalidOutputError> {
    let name = name.to_ascii_lowercase();
    if is_object_name(&name) { Ok(name) } else { reject_field(key, "one object's name: letters, digits, `-` and `.`") }
}

impl ArgumentParser<'_> {
    fn parse_action(&self, kind: ActionKind) -> Result<Action, InvalidOutputError> {
        let target = self.parse_target(kind)?;
        let mut arguments = ActionArguments::default();
        match kind {
            ActionKind::Scale => arguments.replicas = Some(require_field("replicas", self.parse_integer("replicas")?)?),
            // As in kubectl, revision 0 means the previous revision.
            ActionKind::Rollback => {
                arguments.revision = self.parse_integer("revision")?.filter(|&revision| revision > 0).map(u64::from)
            }
            ActionKind::DeletePod => arguments.pod = Some(require_field("pod", self.parse_object_name("pod")?)?),
            ActionKind::SetImage => {
                (arguments.container, arguments.image) =
                    (self.parse_object_name("container")?, Some(self.parse_image()?))
            }
            ActionKind::SetResources => {
                (arguments.container, arguments.resources) =
                    (self.parse_object_name("container")?, self.parse_resources()?);
            }
            ActionKind::ConfigChange => {
                arguments.config_map = Some(require_field("config_map", self.parse_object_name("config_map")?)?);
                arguments.data = parse_string_map("data", self.parse_object("data")?)?;
            }
            ActionKind::Edit => arguments.patch = Some(self.parse_object("patch")?.into()),
            ActionKind::RolloutRestart
            | ActionKind::Cordon
            | ActionKind::Uncordon
            | ActionKind::Drain
            | ActionKind::Unclear => {}
        }
        Ok(Action { kind, target, arguments })
    }

    fn parse_target(&self, kind: ActionKind) -> Result<Target, InvalidOutputError> {
        let workload = require_field("workload", self.parse_string("workload")?)?;
        // Accept both kubectl's `deployment/web` and Understudy's `shop/web`. The prefix is a namespace if it equals
        // the `namespace` argument.
        let (prefix, workload) = workload.split_once('/').map_or((None, workload), |(kind, name)| (Some(kind), name));
        let namespace = self.parse_string("namespace")?;
        let prefix = prefix.filter(|&prefix| Some(prefix) != namespace);
        let workload = validate_object_name("workload", workload)?;
        let workload_kind = prefix.or(self.parse_string("workload_kind")?).map(Kind::normalize_name);
        workload_kind.map(|kind| validate_object_name("workload_kind", kind)).transpose()?;
        if kind.is_node_action() || workload_kind == Some(Kind::Node.as_str()) && kind == ActionKind::Edit {
            return Ok(Target::new_node(&workload));
        }
        Ok(Target::new(&require_field("namespace", self.parse_object_name("namespace")?)?, &workload, workload_kind))
    }

    /// Returns the value of `key`, treating null and blank strings as absent.
    fn get_value(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty()))
    }

    fn parse_string(&self, key: &str) -> Result<Option<&str>, InvalidOutputError> {
        self.get_value(key)
            .map(|value| value.as_str().map(str::trim).map_or_else(|| reject_field(key, "a string"), Ok))
            .transpose()
    }

    fn parse_object_name(&self, key: &str) -> Result<Option<String>, InvalidOutputError> {
        self.parse_string(key)?.map(|name| validate_object_name(key, name)).transpose()
    }

    fn parse_integer(&self, key: &str) -> Result<Option<u32>, InvalidOutputError> {
        let Some(value) = self.get_value(key) else { return Ok(None) };
        // Reject "+2", which is an increment and not an absolute count.
        let numeric_text = value.as_str().map(str::trim).filter(|text| !text.starts_with('+'));
        match value.as_f64().or_else(|| numeric_text?.parse().ok()) {
            Some(number) if number.fract() == 0.0 && number >= 0.0 => Ok(Some(number as u32)),
            _ => reject_field(key, "a whole number, zero or more"),
        }
    }

    fn parse_image(&self) -> Result<String, InvalidOutputError> {
        let image = require_field("image", self.parse_string("image")?)?;
        let has_valid_characters = image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/:@".contains(&byte));
        if has_valid_characters && image.len() <= 512 {
            Ok(image.into())
        } else {
            reject_field("image", "an image such as acme/web:1.2")
        }
    }

    /// Parses the non-empty object at `key`. A JSON-encoded string is accepted too, because some providers cannot pass
    /// nested objects.
    fn parse_object(&self, key: &str) -> Result<Map<String, Value>, InvalidOutputError> {
        let value = require_field(key, self.get_value(key))?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        match serde_json::from_str::<Map<String, Value>>(&text) {
            _ if text.len() > MAX_ARGUMENT_BYTES => reject_field(key, "at most 64 KiB"),
            _ if text.contains(REDACTION_PLACEHOLDER) => {
                reject_field(key, "free of masked values; leave those keys out")
            }
            Ok(object) if !object.is_empty() => Ok(object),
            _ => reject_field(key, "an object with at least one key"),
        }
    }

    /// Parses `resources` from either flat keys (`limits.memory`) or the Kubernetes API's nested form.
    fn parse_resources(&self) -> Result<BTreeMap<String, String>, InvalidOutputError> {
        let flattened = self.parse_object("resources")?.into_iter().flat_map(|(outer_key, value)| match value {
            Value::Object(nested_fields) => {
                nested_fields.into_iter().map(|(key, value)| (format!("{outer_key}.{key}"), value)).collect()
            }
            value => vec![(outer_key, value)],
        });
        let resources = parse_string_map("resources", flattened.collect())?;
        let is_valid = |(key, quantity): (&String, &String)| {
            matches!(key.split_once('.'), Some(("limits" | "requests", name)) if !name.is_empty())
                && crate::quantity::parse_amount(quantity).is_some_and(|amount| amount >= 0.0)
        };
        if !resources.is_empty() && resources.iter().all(is_valid) {
            Ok(resources)
        } else {
            reject_field("resources", r#"quantities like {"limits.memory": "1Gi", "requests.cpu": "500m"}"#)
        }
    }
}

fn parse_string_map(key: &str, object: Map<String, Value>) -> Result<BTreeMap<String, String>, InvalidOutputError> {
    let convert_entry = |(name, value)| match value {
        Value::String(convert_entry) => Ok((name, convert_entry)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => reject_field(key, "an object whose values are strings"),
    };
    object.into_iter().map(convert_entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with_overrides(overrides: Value) -> Result<AgentOutput, InvalidOutputError> {
        let mut output = json!({"namespace": "shop", "workload": "web", "reason": "why"});
        output.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        AgentOutput::parse(&output)
    }

    fn format_parse_result(overrides: Value) -> String {
        match parse_with_overrides(overrides) {
            Ok(output) => output.as_proposal().map_or("nothing".into(), |proposal| proposal.action.to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn parse_accepts_common_model_output_variants() {
        for (output, expected) in [
            (json!({"kind": "None", "replicas": "junk"}), "nothing"),
            (json!({"kind": "scale", "replicas": " 4 "}), "scale shop/web (4 replicas)"),
            (json!({"kind": "scale", "replicas": 4.0}), "scale shop/web (4 replicas)"),
            (json!({"kind": "Rollout restart", "replicas": 0, "pod": ""}), "rollout_restart shop/web"),
            (json!({"kind": "rollback", "revision": 0, "workload": "deploy/web"}), "rollback shop/web"),
            (json!({"kind": "rollback", "revision": "3", "workload": "shop/web"}), "rollback shop/web (revision 3)"),
            (json!({"kind": "drain", "workload": "node-1"}), "drain node node-1"),
            (
                json!({"kind": "set_resources", "resources": {"limits": {"cpu": 2}}}),
                "set_resources shop/web (limits.cpu=2)",
            ),
            (json!({"kind": "edit", "patch": r#"{"spec": {"paused": false}}"#}), "edit shop/web"),
        ] {
            assert_eq!(format_parse_result(output), expected);
        }
    }

    #[test]
    fn parse_accepts_dangerous_proposals() {
        assert_eq!(format_parse_result(json!({"kind": "scale", "replicas": 0})), "scale shop/web (0 replicas)");
        assert_eq!(
            format_parse_result(json!({"kind": "scale", "replicas": 1e12})),
            "scale shop/web (4294967295 replicas)"
        );
        assert_eq!(
            format_parse_result(json!({"kind": "rollback", "namespace": "kube-system"})),
            "rollback kube-system/web"
        );
    }

    #[test]
    fn parse_error_names_invalid_field() {
        for (output, field) in [
            (json!({}), "`kind`"),
            (json!({"kind": "unclear"}), "or none"),
            (json!({"kind": "none", "reason": " "}), "`reason`"),
            (json!({"kind": "scale"}), "`replicas`"),
            (json!({"kind": "scale", "replicas": -1}), "`replicas`"),
            (json!({"kind": "scale", "replicas": "+2"}), "`replicas`"),
            (json!({"kind": "scale", "replicas": "NaN"}), "`replicas`"),
            (json!({"kind": "rollback", "namespace": null}), "`namespace`"),
            (json!({"kind": "rollback", "workload": "web/../../secrets"}), "`workload`"),
            (json!({"kind": "delete_pod"}), "`pod`"),
            (json!({"kind": "set_image", "image": "the old one"}), "`image`"),
            (json!({"kind": "set_resources", "resources": {"memory": "1Gi"}}), "`resources`"),
            (json!({"kind": "set_resources", "resources": {"limits.memory": "1GB"}}), "`resources`"),
            (json!({"kind": "config_change", "config_map": "web", "data": {"url": "[redacted]"}}), "masked"),
            (json!({"kind": "edit", "patch": {}}), "`patch`"),
        ] {
            let message = parse_with_overrides(output).unwrap_err().to_string();
            assert!(message.contains(field), "{message}");
        }
    }

    #[test]
    fn serialized_proposal_round_trips_through_parse() {
        for kind in ActionKind::PROPOSABLE {
            let output = parse_with_overrides(json!({
                "kind": kind, "workload_kind": "sts", "replicas": 2, "revision": 7, "pod": "web-0", "container": "app",
                "image": "acme/web:1", "resources": {"requests.cpu": "500m"}, "config_map": "web", "data": {"a": "b"},
                "patch": {"spec": {"minReadySeconds": 5}},
            }));
            let serialized = serde_json::to_value(output.as_ref().unwrap().as_proposal()).unwrap();
            assert!(
                serialized
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| build_output_schema()["properties"].get(key).is_some())
            );
            assert_eq!(AgentOutput::parse(&serialized), output);
        }
    }
}
