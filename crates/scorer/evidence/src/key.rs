//! The key that identifies a Kubernetes object within a cluster.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use strum::VariantArray;
use understudy_core::Name;
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;

/// The stored name of `Kind::Application`. An application's key has the namespace that it syncs to.
const APPLICATION_KIND_NAME: &str = "Sync";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// The namespace, which is empty for a node.
    pub namespace: Name,
    pub kind: Kind,
    pub name: Name,
}

impl ObjectKey {
    pub fn new(namespace: &str, kind: Kind, name: &str) -> Self {
        Self { namespace: namespace.into(), kind, name: name.into() }
    }

    /// Creates a key from stored text. Returns `None` if `kind_name` is not a known kind.
    pub fn parse(namespace: &str, kind_name: &str, name: &str) -> Option<Self> {
        let kind = if kind_name == APPLICATION_KIND_NAME { Kind::Application } else { Kind::from_name(kind_name)? };
        Some(Self::new(namespace, kind, name))
    }

    /// Creates the key that sorts before all other keys in `namespace`.
    pub fn new_lower_bound(namespace: &str) -> Self {
        Self::new(namespace, Kind::VARIANTS[0], "")
    }

    /// Returns the stored name of the kind.
    pub fn get_kind_name(&self) -> &'static str {
        if self.kind == Kind::Application { APPLICATION_KIND_NAME } else { self.kind.as_str() }
    }

    pub fn to_target(&self) -> Target {
        match self.kind {
            Kind::Node => Target::new_node(&self.name),
            kind => Target::new_with_kind(&self.namespace, &self.name, kind),
        }
    }

    pub fn is_workload(&self) -> bool {
        self.kind.is_workload()
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.get_kind_name(), self.namespace, self.name)
    }
}

/// A key is serialized as `KIND/NAMESPACE/NAME`, so that it can be the key of a JSON object.
impl Serialize for ObjectKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ObjectKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let mut parts = text.splitn(3, '/');
        let mut parse_key = || {
            let kind = parts.next()?;
            Self::parse(parts.next()?, kind, parts.next()?)
        };
        parse_key().ok_or_else(|| de::Error::custom(format!("`{text}` is not KIND/NAMESPACE/NAME")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_text_round_trips() {
        for text in ["Deployment/shop/web", "Node//n1", "HorizontalPodAutoscaler/shop/web", "Sync/shop/store"] {
            assert_eq!(ObjectKey::deserialize(serde_json::json!(text)).unwrap().to_string(), text);
        }
    }
}
