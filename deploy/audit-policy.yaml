# The minimal audit policy for the scorer's most accurate verdicts. No Secret or ConfigMap body is logged.
# The first matching rule applies, so to extend an existing policy, insert these rules before its own, except for the
# last four, which go after them.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Log who changed a workload and the resulting object. Status updates provide its state before a change.
  - level: RequestResponse
    verbs: [create, update, patch, delete]
    resources:
      - group: apps
        resources: [deployments, deployments/scale, deployments/status, statefulsets, statefulsets/scale,
                    statefulsets/status, daemonsets, daemonsets/status, replicasets, replicasets/scale, controllerrevisions]
      - group: argoproj.io
        resources: [rollouts, rollouts/scale, rollouts/status]
      - group: autoscaling
        resources: [horizontalpodautoscalers]
      - group: ""
        resources: [nodes, pods/eviction, pods/resize]
  # Log which fields of these resources changed, because a write that leaves the selector alone affects no other workload.
  - level: Request
    verbs: [patch]
    resources:
      - {group: "", resources: [services, persistentvolumeclaims]}
      - {group: networking.k8s.io, resources: [ingresses, networkpolicies]}
      - {group: policy, resources: [poddisruptionbudgets]}
  # Log the body of a deleted pod, which identifies its owner and its node.
  - level: RequestResponse
    verbs: [delete, deletecollection]
    resources:
      - group: ""
        resources: [pods]
  # Log writes to these resources without their contents. Otherwise a fix made to one is scored as "nobody acted".
  - level: Metadata
    verbs: [create, update, patch, delete]
    resources:
      - {group: "", resources: [configmaps, secrets, services, persistentvolumeclaims, resourcequotas]}
      - {group: batch, resources: [cronjobs, jobs]}
      - {group: keda.sh, resources: [scaledobjects]}
      - {group: networking.k8s.io, resources: [ingresses, networkpolicies]}
      - {group: policy, resources: [poddisruptionbudgets]}
  # Log the API server's lease renewal, every ten seconds, as proof that the log covers intervals without actions.
  - level: Metadata
    users: [system:apiserver]
    verbs: [update]
    resources:
      - group: coordination.k8s.io
        resources: [leases]
  # Log every other write and `exec` by a person, so that an unforeseen fix leaves its incident undecided.
  - level: None
    userGroups: [system:serviceaccounts, system:nodes]
  - level: None
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
  - level: Metadata
    resources:
      - {group: "", resources: [pods/exec, pods/attach]}
