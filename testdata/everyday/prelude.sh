# shellcheck shell=bash
# Defines the functions and variables that the commands in scenarios.toml use. The caller sets NAMESPACE, VALUES, CHART
# and ARGO_CD, which is the path of the kubeconfig of Argo CD's service account.
set -euo pipefail
VALUES=kind=Deployment${VALUES:+,$VALUES}
kind=${VALUES##*kind=}
web=${kind%%,*}/web

run_kubectl() { kubectl -n "$NAMESPACE" "$@"; }
# Skips the download of the OpenAPI schema, which would take longer than the rest of the scenario.
apply_manifests() { run_kubectl apply --validate=false --openapi-patch=false -f - "$@"; }
get_pod_name() { run_kubectl get pods -l app=web -o 'jsonpath={.items[0].metadata.name}'; }
wait_for_rollout() { run_kubectl rollout status "$web" --timeout 2m; }

# In the following functions, $1 is a comma-separated list of chart values that override VALUES.
render_chart() { helm template web "$CHART" --set "$VALUES,$1"; }
upgrade_release() {
  helm -n "$NAMESPACE" upgrade --install web "$CHART" --disable-openapi-validation --set "$VALUES,$1" "${@:2}"
}
sync_as_argo_cd() {
  render_chart "$1" | KUBECONFIG=$ARGO_CD apply_manifests --server-side --force-conflicts --field-manager argocd-controller
}
