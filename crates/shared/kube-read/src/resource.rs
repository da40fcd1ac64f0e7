//! The API resources that can be read, and their request paths.

use std::borrow::Cow;

use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::names::is_path_segment;

use crate::Error;

/// A [`Kind`] or a discovered custom resource, with the information needed to build its request path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiResource {
    pub kind: Cow<'static, str>,
    pub api_version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
}

impl From<Kind> for ApiResource {
    fn from(kind: Kind) -> Self {
        Self {
            kind: kind.as_str().into(),
            api_version: kind.get_api_version().into(),
            plural: kind.get_plural().into(),
            namespaced: kind.is_namespaced(),
        }
    }
}

impl ApiResource {
    /// Looks up a resource by its name in kubectl's syntax. Returns `None` for the kinds that need discovery or are never
    /// read.
    pub fn from_name(name: &str) -> Option<Self> {
        Kind::from_alias(name)
            .filter(|kind| !matches!(kind, Kind::Application | Kind::ScaledObject | Kind::Secret))
            .map(Self::from)
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.kind.eq_ignore_ascii_case(name) || self.plural.eq_ignore_ascii_case(name)
    }

    /// Builds the collection path in `namespace`, or across all namespaces if it is `None`. Fails for Secrets.
    pub fn build_path(&self, namespace: Option<&str>) -> Result<String, Error> {
        if self.plural.eq_ignore_ascii_case(Kind::Secret.get_plural()) {
            return Err(Error::SecretsForbidden);
        }
        let (root, plural) = (build_api_root(&self.api_version)?, validate_path_segment(&self.plural)?);
        Ok(match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{root}/namespaces/{}/{plural}", validate_path_segment(namespace)?),
            None => format!("{root}/{plural}"),
        })
    }
}

pub(crate) fn build_api_root(api_version: &str) -> Result<String, Error> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => {
            format!("/apis/{}/{}", validate_path_segment(group)?, validate_path_segment(version)?)
        }
        None => format!("/api/{}", validate_path_segment(api_version)?),
    })
}

/// Returns `name` if it is a single safe path segment. Names come from alerts and models, and path traversal could
/// reach `secrets`, `exec` or `proxy`.
pub(crate) fn validate_path_segment(name: &str) -> Result<&str, Error> {
    if is_path_segment(name) { Ok(name) } else { Err(Error::InvalidName(name.chars().take(80).collect())) }
}
