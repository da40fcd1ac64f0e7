//! A read-only Kubernetes client.
//!
//! [`ClusterReader`] never exposes its inner client, builds every request path itself and rejects Secrets, so code that
//! holds one cannot write to the cluster. RBAC remains the security boundary.

mod credentials;
mod error;
mod graph;
mod managed_fields;
mod object;
mod owner;
mod permissions;
mod reader;
mod resolve;
mod resource;
mod workload;

pub use credentials::load_credentials;
pub use error::Error;
pub use managed_fields::FieldManagerEntry;
pub use object::{ClusterObject, iter_items};
pub use permissions::{PermissionReport, check_permissions};
pub use reader::{ClusterReader, ListPage, ListQuery, MAX_WATCH_DURATION};
pub use resolve::{check_target_exists, resolve_target};
pub use resource::ApiResource;
pub use workload::{get_workload, list_autoscalers, list_pods, list_revisions};
