//! Finds the Services that a workload's configuration names as hosts. Only their names are returned, never a value.

use std::collections::BTreeSet;

use serde_json::Value;

use super::references::get_pod_spec;

/// Bounds the search for the `@` that ends a credential, so that the time is linear in the length of a value.
const MAX_CREDENTIAL_BYTES: usize = 512;

/// Returns the namespace and the name of each possible Service in the variables and arguments of `workload`, which is in
/// `namespace`, and in the values of `config_maps`. The caller must check that the Services exist.
pub fn list_service_hosts<'a>(
    namespace: &'a str,
    workload: &'a Value,
    config_maps: impl IntoIterator<Item = &'a Value>,
) -> BTreeSet<(&'a str, &'a str)> {
    let iter_items = |array: &'a Value| array.as_array().into_iter().flatten();
    let pod_spec = get_pod_spec(workload);
    let containers = iter_items(&pod_spec["containers"]).chain(iter_items(&pod_spec["initContainers"]));
    let container_values = containers.flat_map(|container| {
        let variables = iter_items(&container["env"]).map(|variable| &variable["value"]);
        variables.chain(iter_items(&container["command"])).chain(iter_items(&container["args"]))
    });
    let config_values = config_maps.into_iter().filter_map(|config_map| config_map["data"].as_object());
    let texts = container_values.chain(config_values.flat_map(|data| data.values())).filter_map(Value::as_str);
    texts.flat_map(|text| iter_hosts(namespace, text)).collect()
}

fn iter_hosts<'a>(namespace: &'a str, text: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let words = text.split(|character: char| !matches!(character, 'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '.' | '_'));
    words.filter(|word| word.starts_with(|first: char| first.is_ascii_lowercase())).filter_map(move |word| {
        let range = text.substr_range(word)?;
        let (before, after) = (&text[..range.start], &text[range.end..]);
        let has_port = matches!(after.as_bytes(), [b':', b'0'..=b'9', ..]);
        // In `//USER:PASSWORD@HOST`, neither the user nor the password is a host.
        let is_credential =
            after.bytes().take(MAX_CREDENTIAL_BYTES).find(|byte| b"@/, \n".contains(byte)) == Some(b'@');
        if is_credential {
            return None;
        }
        let is_address = has_port || before.ends_with("//") || before.ends_with('@');
        let is_whole_value = || {
            let (before, after) = (before.trim_end_matches(['"', '\'', ' ']), after.trim_start_matches(['"', '\'']));
            (before.is_empty() || before.ends_with(['=', ':']))
                && (after.is_empty() || after.starts_with(['\n', '\r', ',', ';']))
        };
        let mut labels = word.split('.');
        match (labels.next()?, labels.next(), labels.next()) {
            (name, None, _) if is_address || is_whole_value() => Some((namespace, name)),
            (name, Some(other), Some("svc")) => Some((other, name)),
            (name, Some(other), None) if is_address || other == namespace => Some((other, name)),
            // A StatefulSet's pod is addressed as POD.SERVICE.NAMESPACE.svc.
            (_, Some(name), Some(other)) if labels.next() == Some("svc") => Some((other, name)),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hosts_are_found_in_addresses_and_whole_values() {
        for (text, expected) in [
            ("redis://cache:6379", vec![("shop", "cache")]),
            ("cache", vec![("shop", "cache")]),
            ("--upstream=cache", vec![("shop", "cache")]),
            ("host: \"cache\"\nretries: 3", vec![("shop", "cache")]),
            ("postgres://app:Secret@db.data.svc.cluster.local/app", vec![("data", "db")]),
            ("kafka-0.kafka.bus.svc:9092,search.tools:9200", vec![("bus", "kafka"), ("tools", "search")]),
            ("enable the cache now", vec![]),
            ("/etc/cache/config.yaml", vec![]),
            ("https://api.example.com/cache", vec![]),
        ] {
            let workload = json!({"spec": {"template": {"spec": {"containers": [{"env": [{"value": text}]}]}}}});
            assert_eq!(Vec::from_iter(list_service_hosts("shop", &workload, [])), expected, "{text}");
            let config_map = json!({"data": {"key": text}});
            assert_eq!(Vec::from_iter(list_service_hosts("shop", &Value::Null, [&config_map])), expected, "{text}");
        }
    }
}
