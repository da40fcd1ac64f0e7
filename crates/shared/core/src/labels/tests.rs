//! Label sets and their expected targets. An empty string means that the alert has no target.

use super::*;
use crate::kubernetes::Kind;
use crate::target::{ObjectRef, Target};

const KUBE_STATE_METRICS_LABELS: &str =
    "job=kube-state-metrics service=kps-kube-state-metrics pod=kps-kube-state-metrics-6b8f7d9c54-x7kqz";

/// Parses the space-separated `name=value` entries in `pairs`. A later entry overrides an earlier one.
fn build_labels(alertname: &str, pairs: &str) -> Labels {
    let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.chain([("alertname", alertname)]).map(|(name, value)| (name.into(), value.into())).collect()
}

#[track_caller]
fn assert_target(alertname: &str, pairs: &str, expected: &str) {
    let actual =
        find_target(&build_labels(alertname, pairs)).map(|IncidentTarget { target, .. }| match &target.workload_kind {
            Some(kind) if target.namespace.is_some() => format!("{kind} {target}"),
            _ => target.to_string(),
        });
    assert_eq!(actual.unwrap_or_default(), expected, "{alertname} {pairs}");
}

#[test]
fn kind_label_takes_precedence_over_exporter_pod() {
    for (label, expected) in [
        ("deployment=web", "Deployment shop/web"),
        ("statefulset=db", "StatefulSet shop/db"),
        ("daemonset=dns", "DaemonSet shop/dns"),
        ("job_name=migrate", "Job shop/migrate"),
        ("job_name=backup-29981520", "shop/backup"),
        ("replicaset=web-549fd7c4f6", "shop/web"),
        ("horizontalpodautoscaler=web-hpa", "HorizontalPodAutoscaler shop/web-hpa"),
        ("workload=web workload_type=statefulset", "StatefulSet shop/web"),
        ("resourcequota=std", ""),
        ("poddisruptionbudget=web", ""),
    ] {
        assert_target("KubePodSomething", &format!("{KUBE_STATE_METRICS_LABELS} namespace=shop {label}"), expected);
    }
}

#[test]
fn exporter_is_target_only_for_pod_alerts() {
    assert_target(
        "KubePodCrashLooping",
        &format!("{KUBE_STATE_METRICS_LABELS} namespace=shop pod=web-549fd7c4f6-w72wq"),
        "shop/web",
    );
    assert_target(
        "KubePodCrashLooping",
        &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon"),
        "mon/kps-kube-state-metrics",
    );
    assert_target("CPUThrottlingHigh", "namespace=mon pod=node-exporter-x7kqz node=n1", "mon/node-exporter");
    assert_target("KubeCPUOvercommit", &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon"), "");
    assert_target("RedisDown", "namespace=shop pod=redis-exporter-549fd7c4f6-w72wq service=redis-exporter", "");
    assert_target("HighErrorRate", "namespace=shop service=invoice-exporter", "shop/invoice-exporter");
}

#[test]
fn exported_labels_identify_target() {
    assert_target(
        "KubePodNotReady",
        &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon exported_namespace=shop exported_pod=db-0"),
        "shop/db",
    );
    assert_target("KubePodNotReady", &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon exported_namespace=shop"), "");
    let ingress = "namespace=edge pod=proxy-x7kqz service=proxy app=proxy exported_namespace=shop";
    assert_target("Http5xx", &format!("{ingress} exported_service=web"), "shop/web");
    assert_target("Http5xx", ingress, "");
}

#[test]
fn node_alerts_ignore_exporter_namespace() {
    assert_target("KubeNodeNotReady", &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon node=n1"), "node n1");
    assert_target("CordonedTooLong", &format!("{KUBE_STATE_METRICS_LABELS} namespace=mon node=n1"), "node n1");
    assert_target("KubeletTooManyPods", "node=n1", "node n1");
    assert_target("DiskFull", "job=node-exporter namespace=mon pod=node-exporter-x7kqz instance=n1:9100", "node n1");
    assert_target("NodeClockSkew", "namespace=mon pod=node-exporter-x7kqz instance=10.0.0.7:9100", "");
    assert_target("NodejsHeapHigh", "namespace=shop app=web node=n1", "shop/web");
    assert_target("NodeDown", "namespace=shop pod=cassandra-2 node=n1", "shop/cassandra");
    assert_target("VolumeFillingUp", "namespace=shop persistentvolumeclaim=data node=n1 service=kps-kubelet", "");
}

#[test]
fn app_labels_have_lowest_precedence_and_must_be_valid_names() {
    assert_target("HighLatency", "namespace=shop app=store pod=web-549fd7c4f6-w72wq", "shop/web");
    assert_target("HighLatency", "namespace=shop app=web service=web-headless", "shop/web");
    assert_target("HighLatency", "namespace=shop deployment= service=web", "shop/web");
    assert_target("HighLatency", "namespace=shop service=../secrets", "");
    assert_target("HighLatency", "app=web", "");
    assert_target("DatasourceNoData", "namespace=shop app=web", "");
    assert_target("KubeAPIErrorsHigh", "namespace=default service=kubernetes", "");
}

#[test]
fn related_objects_include_only_target_pod() {
    let find_related = |pairs| find_target(&build_labels("Down", pairs)).unwrap().related;
    assert_eq!(find_related("namespace=shop pod=db-0"), [ObjectRef::new(Kind::Pod, "db-0")]);
    assert_eq!(find_related("namespace=shop deployment=web pod=scraper-0"), []);
}

/// Asserts each line of `table`, which has the format `alertname labels => expected`. In the labels, `$KSM` expands to
/// the scrape labels of kube-state-metrics, and a trailing `*` to the generated suffix of a Deployment's pod.
#[track_caller]
fn assert_targets(table: &str) {
    let mut failures = Vec::new();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (input, expected) = line.split_once(" =>").unwrap();
        let input = input.replace("$KSM", KUBE_STATE_METRICS_LABELS).replace('*', "-549fd7c4f6-w72wq");
        let (alertname, pairs) = input.split_once(' ').unwrap_or((&input, ""));
        let actual = find_target(&build_labels(alertname, pairs)).map(|found| found.target.to_string());
        if actual.as_deref().unwrap_or_default() != expected.trim() {
            failures.push(format!("{line} (actual: {actual:?})"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn kube_prometheus_alerts_have_expected_targets() {
    assert_targets(
        "KubePodNotReady namespace=shop pod=web* job=kube-state-metrics => shop/web
        KubeContainerWaiting $KSM namespace=shop pod=web* container=app uid=1 => shop/web
        KubeDeploymentRolloutStuck $KSM namespace=shop deployment=web condition=Progressing => shop/web
        KubeDaemonSetMisScheduled $KSM namespace=mon daemonset=node-exporter => mon/node-exporter
        KubeJobFailed $KSM namespace=shop job_name=backup-29981520 => shop/backup
        KubeHpaMaxedOut $KSM namespace=shop horizontalpodautoscaler=web => shop/web
        KubePdbNotEnoughHealthyPods $KSM namespace=shop poddisruptionbudget=web =>
        KubePersistentVolumeErrors $KSM namespace=mon persistentvolume=pv-1 node=n1 =>
        KubeNodeUnreachable $KSM namespace=mon node=n1 => node n1
        KubeNodeNotReady job=kube-state-metrics instance=kube-state-metrics.mon.svc:8080 =>
        KubeletPlegDurationHigh job=kubelet namespace=kube-system service=kps-kubelet node=n1 => node n1
        KubeClientCertificateExpiration job=apiserver namespace=default service=kubernetes =>
        KubeAggregatedAPIDown name=v1beta1.metrics.k8s.io namespace=default =>
        KubeAPIErrorBudgetBurn long=1h short=5m =>
        KubeStateMetricsListErrors $KSM namespace=mon => mon/kps-kube-state-metrics
        NodeFilesystemSpaceFillingUp job=node-exporter namespace=mon pod=node-exporter-x7kqz instance=n1 => node n1
        NodeSystemdServiceFailed job=node-exporter instance=n1 name=cron.service => node n1
        NodeDiskFull job=node-exporter instance=10.0.0.1:9100 namespace=monitoring pod=node-exporter-x7kqz =>
        AlertmanagerFailedReload namespace=monitoring pod=alertmanager-main-0 => monitoring/alertmanager-main
        PrometheusBadConfig namespace=monitoring pod=prometheus-k8s-0 => monitoring/prometheus-k8s
        PrometheusOperatorNotReady namespace=monitoring controller=prometheus =>
        TargetDown namespace=shop job=web service=web => shop/web
        TargetDown namespace=kube-system job=kubelet service=kps-kubelet =>",
    );
}

#[test]
fn exporter_and_its_node_are_not_targets() {
    assert_targets(
        "HostOutOfMemory job=node instance=n1:9100 => node n1
        HostHighCpuLoad job=pods namespace=mon pod=node-exporter-x7kqz node=n1 => node n1
        HostOomKillDetected job=node-exporter instance=n1:9100 => node n1
        HostOomKillDetected job=node-exporter namespace=mon pod=node-exporter-x7kqz node=n1 => node n1
        HostHighCpuLoad job=node instance=node-exporter:9100 =>
        HostOutOfInodes kubernetes_namespace=mon app=prometheus component=node-exporter kubernetes_node=n1 => node n1
        GpuTooHot namespace=gpu pod=dcgm-exporter-x7kqz node=n1 => node n1
        RedisDown namespace=shop pod=redis-exporter* service=redis-metrics node=n1 =>
        RedisDown namespace=shop pod=redis-0 container=redis-exporter job=redis-exporter => shop/redis
        RedisDown namespace=shop pod=redis-exporter* service=redis => shop/redis
        ReplicationLag namespace=shop pod=postgres-exporter* node=n1 =>
        NodeDown namespace=shop pod=elasticsearch-exporter* node=es-0 =>
        ElasticsearchHeapUsageTooHigh node=es-0 =>
        KafkaConsumerLag namespace=kafka pod=kafka-lag-exporter* topic=orders =>
        JuniperSwitchDown namespace=net pod=juniper-exporter* =>
        LinkDown namespace=net pod=junos-exporter* target=switch-1 =>
        BlackboxProbeFailed namespace=monitoring pod=blackbox-exporter* service=web node=n1 =>
        SystemdServiceCrashLooping namespace=mon pod=systemd-exporter-x7kqz node=n1 => node n1
        DynamoDbThrottled namespace=aws pod=cloudwatch-exporter* =>
        ContainerKilled namespace=mon job=cadvisor pod=cadvisor-x7kqz name=web =>
        ConsulHealthcheckFailed namespace=consul pod=consul-exporter* service_name=web node=n1 =>
        BuildFailing namespace=shop buildconfig=web pod=openshift-state-metrics* =>
        BuildFailing namespace=shop buildconfig=web pod=openshift-state-metrics* node=n1 =>
        FlinkJobNotRunning namespace=shop pod=flink-jobmanager* job_name=orders => shop/flink-jobmanager
        MongodbReplicationLag namespace=shop pod=mongo-0 replicaset=rs0 => shop/mongo
        HighLatency app=web node=n1 =>",
    );
}

#[test]
fn controller_is_not_target_of_alerts_about_its_objects() {
    assert_targets(
        "AppUnhealthy namespace=argocd pod=argocd-application-controller-0 name=web dest_namespace=shop node=n1 =>
        AppUnhealthy namespace=cd pod=renamed-0 service=renamed name=web dest_namespace=shop =>
        ArgocdServiceNotSynced namespace=argocd service=argocd-metrics name=web =>
        ArgoCDAppNotSynced namespace=argocd service=argocd-metrics =>
        ArgocdGitFetchFailures namespace=argocd pod=argocd-repo-server* repo=https://git.example/shop =>
        FluxHelmreleaseFailure $KSM namespace=shop customresource_kind=HelmRelease name=web node=n1 =>
        ReconciliationFailure namespace=flux-system exported_namespace=flux-system pod=kustomize-controller* name=a =>
        ReconciliationFailure namespace=shop pod=helm-controller* kind=HelmRelease name=web =>
        CertManagerCertNotReady namespace=shop pod=cert-manager* service=cert-manager name=web-tls =>
        KedaScaledobjectErrors namespace=keda pod=keda-operator* scaledObject=web =>
        NodePoolNotReady namespace=kube-system pod=karpenter* nodepool=spot node=n1 =>
        ContainerVulnerable namespace=shop pod=trivy-operator* resource_name=web =>
        VeleroBackupFailed namespace=velero pod=velero* schedule=daily =>
        DatabaseNotReady namespace=shop pod=db-operator* kind=Database name=orders =>",
    );
}

#[test]
fn proxy_alerts_target_backend() {
    assert_targets(
        "Errors namespace=shop service=web ingress=web controller_namespace=edge controller_pod=proxy* pod=proxy* => shop/web
        Errors namespace=shop exported_namespace=shop pod=proxy* service=proxy ingress=a exported_service=web => shop/web
        Errors namespace=shop pod=ingress-nginx-controller* app=ingress-nginx service=web => shop/web
        Errors namespace=shop ingress=web pod=web* => shop/web
        Errors namespace=edge ingress=web pod=proxy* service=proxy node=n1 =>
        Errors exported_namespace=shop ingress=web =>
        Errors k8s.namespace.name=edge k8s.deployment.name=ingress-nginx-controller ingress=web =>
        NginxHighHttp5xxErrorRate namespace=edge pod=ingress-nginx-controller* =>
        CertificateExpiry namespace=edge pod=proxy* controller_pod=proxy* service=proxy host=shop.example =>
        TraefikServiceDown namespace=edge pod=traefik* service=shop-web-80@kubernetes =>
        TraefikServiceDown namespace=edge pod=traefik* service=traefik exported_service=shop-web-80@kubernetes =>
        HaproxyBackendDown namespace=edge pod=haproxy* proxy=web =>
        EnvoyNoHealthyUpstream namespace=edge pod=envoy-x7kqz envoy_cluster_name=web =>",
    );
}

#[test]
fn reporter_is_target_of_alerts_about_itself() {
    assert_targets(
        "KubePodCrashLooping $KSM namespace=argocd pod=argocd-application-controller-0 => argocd/argocd-application-controller
        KubeDeploymentReplicasMismatch $KSM namespace=edge deployment=traefik => edge/traefik
        WorkingSetLarge job=kubelet namespace=edge pod=traefik* name=0a1b => edge/traefik
        HighMemoryUsage namespace=flux-system pod=source-controller* => flux-system/source-controller
        HighLatency namespace=flux-system pod=source-controller* => flux-system/source-controller
        HighErrorRate namespace=argocd service=argocd-server => argocd/argocd-server
        TargetDown namespace=argocd service=argocd-metrics job=argocd-metrics => argocd/argocd-metrics
        TargetDown namespace=monitoring service=redis-exporter job=redis-exporter => monitoring/redis-exporter
        TraefikConfigReloadFailure namespace=edge pod=traefik* => edge/traefik
        NginxConfigFailed namespace=edge pod=proxy* controller_pod=proxy* => edge/proxy
        IstioPilotPushErrors namespace=istio-system pod=istiod* => istio-system/istiod
        CertManagerAbsent namespace=cert-manager service=cert-manager => cert-manager/cert-manager
        RedisExporterDown namespace=shop pod=redis-exporter* => shop/redis-exporter",
    );
}

#[test]
fn mesh_alerts_target_destination() {
    assert_targets(
        "Errors destination_workload_namespace=shop destination_workload=web => shop/web
        Errors destination_workload_namespace=shop destination_canonical_service=web => shop/web
        Errors namespace=shop destination_workload=web => shop/web
        Errors destination_service=web.shop.svc.cluster.local => shop/web
        Errors reporter=source namespace=edge pod=gateway* destination_workload=unknown destination_workload_namespace=unknown destination_service_name=web destination_service_namespace=shop => shop/web
        Errors reporter=source namespace=shop deployment=front destination_workload=web destination_workload_namespace=shop => shop/web
        Errors reporter=source namespace=edge pod=front* destination_workload=web =>
        Errors reporter=source namespace=shop pod=front* destination_workload=unknown node=n1 =>
        Errors destination_service_name=api.example.com destination_service_namespace=shop =>
        Errors destination_service_name=PassthroughCluster destination_service_namespace=unknown =>
        Errors reporter=destination namespace=shop pod=web-v2* destination_canonical_service=web => shop/web-v2
        Errors direction=outbound namespace=edge deployment=front dst_namespace=shop dst_deployment=web => shop/web
        Errors direction=outbound namespace=edge deployment=front authority=web.shop.svc.cluster.local:80 => shop/web
        Errors direction=outbound namespace=edge deployment=front authority=api.example.com =>
        Errors direction=inbound namespace=shop deployment=web => shop/web
        LinkerdNoReadyEndpoints backend_namespace=shop backend_name=web => shop/web",
    );
}

#[test]
fn slo_and_opentelemetry_labels_identify_target() {
    assert_targets(
        "Burn namespace=shop sloth_service=web sloth_slo=availability => shop/web
        Burn namespace=shop sloth_service=storefront service=web => shop/web
        Burn namespace=monitoring sloth_service=web =>
        Burn sloth_service=web =>
        ErrorBudgetBurn namespace=shop slo=web-errors job=web long=1h short=5m => shop/web
        ErrorBudgetBurn namespace=shop slo=web-errors job=shop/web => shop/web
        ErrorBudgetBurn namespace=shop slo=web-errors job=kubernetes-pods =>
        ErrorBudgetBurn namespace=shop slo=web-errors job=ingress-nginx =>
        ErrorBudgetBurn namespace=shop slo=web-errors =>
        Errors k8s.namespace.name=shop k8s.deployment.name=web => shop/web
        Errors k8s.namespace.name=shop service.name=web => shop/web
        Errors k8s.namespace.name=shop k8s.pod.name=web* namespace=otel pod=gateway* => shop/web
        Errors k8s.namespace.name=shop service.name=web namespace=shop pod=otel-collector* => shop/web
        Errors k8s.namespace.name=shop service.name=unknown_service:java =>
        Errors service.namespace=retail service.name=web =>
        DiskFull k8s.node.name=n1 => node n1",
    );
}

#[test]
fn find_pod_excludes_reporter_and_mesh_client() {
    for (pairs, expected) in [
        ("namespace=shop ingress=web service=web pod=proxy-0", None),
        ("namespace=argocd dest_namespace=shop pod=argocd-application-controller-0", None),
        ("namespace=shop reporter=source destination_workload=web pod=web-client-0", None),
        ("namespace=shop reporter=destination destination_workload=web pod=web-0", Some("web-0")),
        ("namespace=edge pod=front-0 dst_namespace=shop dst_pod=web-0", Some("web-0")),
    ] {
        assert_eq!(find_pod(&build_labels("Errors", pairs)), expected, "{pairs}");
    }
}

#[test]
fn every_alert_of_chart_is_meta_alert() {
    let rules = include_str!("../../../../../deploy/helm/understudy/files/rules.yaml");
    let mut alertnames: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    alertnames.sort_unstable();
    assert_eq!(alertnames, UNDERSTUDY_ALERTNAMES);
    for alertname in alertnames.into_iter().chain(["Watchdog", "PrometheusAlertmanagerE2eDeadManSwitch"]) {
        assert!(is_meta_alert(&build_labels(alertname, "namespace=shop")), "{alertname}");
    }
    assert!(!is_meta_alert(&build_labels("KubePodCrashLooping", "namespace=understudy pod=understudy-runner-0")));
}

#[test]
fn first_matching_mapping_overrides_built_in_workload_rules() {
    let mappings = [
        TargetLabels {
            workload_label: "name".into(),
            namespace_label: Some("dest_namespace".into()),
            ..<_>::default()
        },
        TargetLabels { workload_label: "team.unit".into(), namespace: Some("billing".into()), ..<_>::default() },
        TargetLabels { workload_label: "component".into(), kind: Some("statefulset".into()), ..<_>::default() },
    ];
    for (alertname, pairs, expected) in [
        ("Down", "namespace=argocd name=web dest_namespace=shop component=db", Target::new("shop", "web", None)),
        ("Down", "team.unit=ledger", Target::new("billing", "ledger", None)),
        ("Down", "namespace=shop name=a component=db pod=probe-0", Target::new("shop", "db", Some("StatefulSet"))),
        ("Down", "namespace=shop component=../db app=web", Target::new("shop", "web", None)),
        ("KubeNodeNotReady", "namespace=mon component=metrics node=n1", Target::new_node("n1")),
    ] {
        let actual = find_target_with_mappings(&build_labels(alertname, pairs), &mappings);
        assert_eq!(actual.map(|found| found.target), Some(expected), "{pairs}");
    }
}
