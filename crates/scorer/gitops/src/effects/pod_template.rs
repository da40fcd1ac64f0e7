//! Decides from a name alone whether a change can affect a pod template.

/// Returns whether `name` (a kind, a file name word or a Helm values key) refers to something outside a pod template.
/// Reverting such a change is not a rollback, because `kubectl rollout undo` would not affect it.
pub(crate) fn is_outside_pod_template(name: &str) -> bool {
    const NON_POD_NAMES: &str = "autoscaling certificate cm config configmap gateway horizontalpodautoscaler hpa httproute \
        ingress maxreplicas minreplicas networkpolicy pdb poddisruptionbudget prometheusrule pvc rbac replicacount \
        replicas role rolebinding route scaledobject sealedsecret externalsecret secret secrets service servicemonitor \
        svc virtualservice";
    NON_POD_NAMES.split(' ').any(|candidate| candidate.eq_ignore_ascii_case(name))
}
