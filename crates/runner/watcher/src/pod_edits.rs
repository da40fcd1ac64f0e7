//! Detects the writes to a running pod that can fix an incident without any change to its workload.

use std::collections::HashMap;

use understudy_core::action::ActionKind;
use understudy_core::digest::compute_digest;
use understudy_kube_read::{ClusterObject, iter_items};

/// The last state of each pod that is not terminating, by the digest of its UID.
#[derive(Default)]
pub struct PodEditDetector(HashMap<u64, PodDigests>);

struct PodDigests {
    resources: u32,
    /// The digest of the images, including those of debug containers.
    images: u32,
    has_controller: bool,
}

impl PodEditDetector {
    /// Records the state of `pod`, and returns the kind of action that changed it since the last call.
    pub fn update_pod(&mut self, pod: &ClusterObject, is_deleted: bool) -> Option<ActionKind> {
        let key = compute_digest(pod.get_uid());
        if is_deleted || pod.is_terminating() {
            self.0.remove(&key);
            return None;
        }
        let compute_field_digest = |lists: &[&str], field: &str| {
            let containers = lists.iter().flat_map(|list| iter_items(&pod["spec"][list]));
            compute_digest(String::from_iter(containers.map(|container| container[field].to_string()))) as u32
        };
        let resources = compute_field_digest(&["containers"], "resources");
        let images = compute_field_digest(&["containers", "ephemeralContainers"], "image");
        let has_controller = pod.find_controller().is_some();
        let before = self.0.insert(key, PodDigests { resources, images, has_controller })?;
        // A controller releases a pod whose labels no longer match its selector.
        if before.images != images || before.has_controller && !has_controller {
            Some(ActionKind::Unclear)
        } else {
            (before.resources != resources).then_some(ActionKind::SetResources)
        }
    }
}
