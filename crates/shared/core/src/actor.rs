//! Classifies the actor of a write as a human, a GitOps tool acting for a human, automation or the gate.

use serde::{Deserialize, Serialize};

use crate::evidence::ActorClass::{self, Automation, Gate, Gitops, Human, Unknown};

/// The `[actors]` config section. Each list holds patterns for user names or field managers, in which `*` matches any
/// text. These patterns take precedence over the built-in ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ActorRules {
    pub human: Vec<String>,
    pub gitops: Vec<String>,
    pub automation: Vec<String>,
    pub gate: Vec<String>,
}

/// The identity of a request's sender, as recorded by the API server. Unknown fields are empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct RequestIdentity<'a> {
    pub user: &'a str,
    pub impersonated_user: &'a str,
    pub user_agent: &'a str,
    pub field_manager: &'a str,
}

const GATE_CLIENT_PREFIX: &str = "understudy-gate";

/// Patterns that match the name of a service account in any namespace.
const SERVICE_ACCOUNT_PATTERNS: &[(ActorClass, &[&str])] = &[
    (Gate, &["*understudy-gate"]),
    (Gitops, &["*argocd-application-controller", "*argocd-server", "argocd-manager", "*kustomize-controller"]),
    (Gitops, &["helm-controller", "flux", "fleet-agent"]),
    (Automation, &["keda-operator", "*reloader", "*cluster-autoscaler", "karpenter", "*descheduler*", "*vpa-updater"]),
    (Automation, &["*argo-rollouts", "flagger", "kured", "*node-termination-handler", "*-autoscaler"]),
    (Automation, &["cert-manager*", "external-secrets*", "sealed-secrets*"]),
];

const USER_PATTERNS: &[(ActorClass, &[&str])] = &[
    // `system:admin` is the administrator user of k3s and OpenShift.
    (Human, &["system:admin"]),
    (Unknown, &["", "system:anonymous", "system:unsecured"]),
    (Automation, &["system:*", "eks:*", "aksService", "hcpService", "nodeclient", "kubelet", "kube-apiserver*"]),
    (Automation, &["*@container-engine-robot.iam.gserviceaccount.com"]),
    (Unknown, &["*.gserviceaccount.com"]),
];

const FIELD_MANAGER_PATTERNS: &[(ActorClass, &[&str])] = &[
    (Gate, &["understudy-gate*"]),
    (Gitops, &["argocd*", "kustomize-controller", "helm-controller", "fleet-agent", "fleetagent"]),
    (Human, &["kubectl*", "oc", "helm", "k9s", "node-fetch", "Mozilla", "headlamp*", "dashboard*", "*lens*"]),
    (Automation, &["kube-controller-manager", "kubelet", "k3s", "keda*", "*reloader*", "cluster-autoscaler"]),
    (Automation, &["karpenter", "rollouts-controller", "flagger", "kured", "vpa-*", "*descheduler*"]),
];

impl ActorRules {
    /// Returns the display name and class of the request's actor. If the authenticated user or the impersonated user is
    /// a human, that user is the actor.
    pub fn classify_request<'a>(&self, identity: RequestIdentity<'a>) -> (&'a str, ActorClass) {
        let authenticated_actor = (identity.user, self.classify_user(identity.user));
        let is_gate = |client_name: &str| {
            client_name.starts_with(GATE_CLIENT_PREFIX) || self.find_configured_class(client_name) == Some(Gate)
        };
        if is_gate(identity.field_manager) || is_gate(identity.user_agent) {
            return (identity.user, Gate);
        }
        // A cloud identity is a human only by default, and a controller can run under one.
        if authenticated_actor.1 == Human
            && let Some(class @ (Gitops | Automation)) =
                find_builtin_class(FIELD_MANAGER_PATTERNS, identity.field_manager)
            && self.find_configured_class(identity.user).is_none()
        {
            return (identity.user, class);
        }
        if identity.impersonated_user.is_empty() || matches!(authenticated_actor.1, Human | Gate) {
            return authenticated_actor;
        }
        let impersonated_actor = (identity.impersonated_user, self.classify_user(identity.impersonated_user));
        // Flux impersonates a tenant's service account, which is less informative than Flux's own account.
        if impersonated_actor.1 == Human || authenticated_actor.1 == Unknown {
            impersonated_actor
        } else {
            authenticated_actor
        }
    }

    /// Classifies a Kubernetes user name. An unmatched service account is `Unknown`, and any other unmatched user is
    /// `Human`.
    pub fn classify_user(&self, user: &str) -> ActorClass {
        self.find_configured_class(user).unwrap_or_else(|| match user.strip_prefix("system:serviceaccount:") {
            Some(account) => {
                find_builtin_class(SERVICE_ACCOUNT_PATTERNS, account.rsplit(':').next().unwrap_or(account))
                    .unwrap_or(if is_control_plane(user) { Automation } else { Unknown })
            }
            None => find_builtin_class(USER_PATTERNS, user).unwrap_or(Human),
        })
    }

    /// Classifies a field manager. The result is a heuristic, because `manager` identifies a tool and not its user.
    pub fn classify_field_manager(&self, manager: &str) -> ActorClass {
        self.find_configured_class(manager)
            .or_else(|| find_builtin_class(FIELD_MANAGER_PATTERNS, manager))
            .unwrap_or(Unknown)
    }

    fn find_configured_class(&self, name: &str) -> Option<ActorClass> {
        [(Gate, &self.gate), (Human, &self.human), (Gitops, &self.gitops), (Automation, &self.automation)]
            .into_iter()
            .find(|(_, patterns)| patterns.iter().any(|pattern| matches_wildcard(pattern, name)))
            .map(|(class, _)| class)
    }
}

/// Returns whether `user` is a built-in Kubernetes controller or a kubelet, whose writes result from other actors'
/// writes. Other accounts in `kube-system` are excluded, because administrator tokens are often stored there.
pub fn is_control_plane(user: &str) -> bool {
    match user.strip_prefix("system:serviceaccount:kube-system:") {
        Some(account) => {
            ["-controller", "-garbage-collector", "-publisher"].iter().any(|suffix| account.ends_with(suffix))
        }
        None => user.starts_with("system:node:") || user.starts_with("system:kube-"),
    }
}

fn find_builtin_class(table: &[(ActorClass, &[&str])], name: &str) -> Option<ActorClass> {
    table
        .iter()
        .find(|(_, patterns)| patterns.iter().any(|pattern| matches_wildcard(pattern, name)))
        .map(|(class, _)| *class)
}

/// Returns whether `name` matches `pattern`, in which `*` matches any text. Matching is ASCII case-insensitive.
///
/// The `wildmatch` crate is not used: it folds case by Unicode rules, always has a single-character wildcard, and
/// allocates for each pattern, whereas this function runs for every write in an audit log.
pub fn matches_wildcard(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    let (mut pattern_index, mut name_index, mut last_star) = (0, 0, None);
    while name_index < name.len() {
        match (pattern.get(pattern_index), last_star) {
            (Some(b'*'), _) => (pattern_index, last_star) = (pattern_index + 1, Some((pattern_index + 1, name_index))),
            (Some(byte), _) if byte.eq_ignore_ascii_case(&name[name_index]) => {
                (pattern_index, name_index) = (pattern_index + 1, name_index + 1)
            }
            (_, Some((index_after_star, star_match_end))) => {
                (pattern_index, name_index, last_star) =
                    (index_after_star, star_match_end + 1, Some((index_after_star, star_match_end + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[pattern_index..].iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_classified_by_name() {
        for (user, expected) in [
            ("alice@example.com", Human),
            ("system:admin", Human),
            ("kubernetes-admin", Human),
            ("aksService", Automation),
            ("system:node:node-1", Automation),
            ("system:serviceaccount:kube-system:horizontal-pod-autoscaler", Automation),
            ("system:serviceaccount:kube-system:replicaset-controller", Automation),
            ("system:serviceaccount:kube-system:admin-user", Unknown),
            ("system:serviceaccount:kube-system:argocd-manager", Gitops),
            ("system:serviceaccount:flux-system:helm-controller", Gitops),
            ("system:serviceaccount:tools:reloader-reloader", Automation),
            ("system:serviceaccount:ci:deployer", Unknown),
            ("system:serviceaccount:ops:prod-understudy-gate", Gate),
            ("deploy@project.iam.gserviceaccount.com", Unknown),
            ("", Unknown),
        ] {
            assert_eq!(ActorRules::default().classify_user(user), expected, "{user}");
        }
    }

    #[test]
    fn configured_patterns_override_builtin_patterns() {
        let rules = ActorRules {
            gitops: vec!["system:serviceaccount:ci:*".into()],
            automation: vec!["*-bot@*".into(), "helm".into()],
            ..ActorRules::default()
        };
        assert_eq!(rules.classify_user("system:serviceaccount:ci:deployer"), Gitops);
        assert_eq!(rules.classify_user("Scale-Bot@example.com"), Automation);
        assert_eq!(rules.classify_user("abbot@example.com"), Human);
        assert_eq!(rules.classify_field_manager("helm"), Automation);
    }

    #[test]
    fn impersonated_request_is_attributed_to_human_user() {
        let (proxy, flux) = ("system:serviceaccount:a:proxy", "system:serviceaccount:flux-system:kustomize-controller");
        for (user, impersonated_user, expected) in
            [("bob", proxy, ("bob", Human)), (proxy, "bob", ("bob", Human)), (flux, proxy, (flux, Gitops))]
        {
            assert_eq!(
                ActorRules::default().classify_request(RequestIdentity {
                    user,
                    impersonated_user,
                    ..RequestIdentity::default()
                }),
                expected
            );
        }
    }

    #[test]
    fn gate_is_detected_by_field_manager_for_any_user() {
        let identity =
            RequestIdentity { user: "admin", field_manager: "understudy-gate", ..RequestIdentity::default() };
        assert_eq!(ActorRules::default().classify_request(identity), ("admin", Gate));
    }
}
