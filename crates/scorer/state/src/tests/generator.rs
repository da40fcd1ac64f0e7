//! Generates a random history of incidents and evidence from every kind of source.

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::{Value, json};
use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{ActorClass, Coverage, EvidenceSource, ObservedAction};
use understudy_core::ledger::GateWrite;
use understudy_core::target::Target;
use understudy_storage::WatchLogEntry;

use super::fixture::*;

pub const DAY_COUNT: i64 = 24;
pub const BOT_USER: &str = "restart-bot";
pub const PIPELINE_USER: &str = "system:serviceaccount:ci:deployer";
const WORKLOADS: [(&str, &str); 3] = [("shop", "web"), ("shop", "api"), ("bank", "web")];

/// The lines of each input, with the time at which they were written.
#[derive(Default)]
pub struct RandomHistory {
    pub audit: Vec<(Time, Value)>,
    pub events: Vec<(Time, Value)>,
    pub standalone_records: Vec<(Time, Value)>,
    pub journal: Vec<(Time, Value)>,
    pub runner_records: Vec<(Time, Value)>,
    pub watch_log: Vec<(Time, Value)>,
    pub gate_writes: Vec<GateWrite>,
    /// Each incident's id, target and start.
    pub incidents: Vec<(String, Target, Time)>,
}

/// Returns a random element of `choices`.
pub fn choose_item<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Returns a time that is often close to a boundary of the derivation's windows.
fn generate_time(random: &mut Rng) -> Time {
    let minutes = choose_item(random, &[0, 0, 60, -180, 720]) + random.i64(-20..20);
    get_day_start(random.i64(1..DAY_COUNT)) + TimeDelta::minutes(minutes) + TimeDelta::seconds(random.i64(0..60))
}

fn generate_duration(random: &mut Rng) -> TimeDelta {
    let max_minutes = choose_item(random, &[40, 40, 40, 40, 40, 1_500, 12_000]);
    TimeDelta::minutes(random.i64(8..max_minutes))
}

impl RandomHistory {
    pub fn generate(random: &mut Rng) -> Self {
        let mut history = Self::default();
        for (namespace, name) in WORKLOADS {
            let (mut starts, target) =
                (Vec::from_iter((0..9).map(|_| generate_time(random))), Target::new(namespace, name, None));
            starts.sort();
            let mut write_times = Vec::from_iter((0..6).map(|_| generate_time(random)));
            for start in starts {
                history.add_incident(random, &target, start);
                write_times.extend((random.u8(..5) > 0).then(|| start + TimeDelta::seconds(random.i64(90..420))));
            }
            write_times.sort();
            history.add_writes(random, &target, &write_times);
        }
        history
    }

    fn add_incident(&mut self, random: &mut Rng, target: &Target, start: Time) {
        let (id, end) = (format!("{:012x}", self.incidents.len() + 0xabc000), start + generate_duration(random));
        let (namespace, name) = (target.namespace.as_deref(), &target.workload);
        let cluster = choose_item(random, &["prod", "prod", "prod", "old"]);
        let labels = match random.u8(..6) {
            0 => {
                json!({"alertname": "Maxed", "cluster": cluster, "namespace": namespace, "horizontalpodautoscaler": format!("{name}-scaler")})
            }
            _ => json!({"alertname": "Down", "cluster": cluster, "namespace": namespace, "deployment": name}),
        };
        let is_journaled = random.bool();
        for agent in ["first", "second"] {
            let proposal = choose_item(random, &["none", "rollback", "rollback", "scale", "rollout_restart"]);
            let proposal =
                json!({"kind": proposal, "namespace": namespace, "workload": name, "replicas": random.u32(2..5)});
            let mut record = build_record(
                &id,
                agent,
                &labels,
                start,
                None,
                if proposal["kind"] == "none" { Value::Null } else { proposal },
            );
            record["cluster"] = cluster.into();
            if is_journaled {
                self.runner_records.push((if agent == "first" { start } else { end }, record));
            } else {
                self.standalone_records.push((start, record.clone()));
                record["resolved_at"] = json!(end);
                self.standalone_records.extend((random.u8(..4) > 0).then_some((end, record)));
            }
        }
        let incident_target = understudy_core::labels::find_target(&serde_json::from_value(labels.clone()).unwrap());
        let deliveries = [(start, None), (end, (random.u8(..5) > 0).then_some(end))];
        for (received_at, ends_at) in deliveries.into_iter().filter(|_| is_journaled) {
            let alert = json!({"labels": labels, "starts_at": start, "ends_at": ends_at});
            let delivery = json!({"incident_id": id, "cluster": cluster, "received_at": received_at, "target": incident_target, "alert": alert});
            self.journal.push((received_at, delivery));
        }
        match random.u8(..6) {
            0 => {}
            1 => self.add_watch_entry(
                end,
                WatchLogEntry::Coverage(Coverage {
                    source: EvidenceSource::Watcher,
                    from: start,
                    to: end,
                    namespace: None,
                    inferred: false,
                }),
            ),
            _ => self.audit.extend(
                (-1..12).map(|index| start + TimeDelta::minutes(4 * index)).map(|time| (time, build_heartbeat(time))),
            ),
        }
        self.incidents.push((id, target.clone(), start));
    }

    fn add_watch_entry(&mut self, time: Time, entry: WatchLogEntry) {
        self.watch_log.push((time, json!(entry)));
    }

    /// Adds one write to `target` at each of `times`, as seen by a random set of sources.
    fn add_writes(&mut self, random: &mut Rng, target: &Target, times: &[Time]) {
        let (namespace, name) = (target.namespace.as_deref().unwrap(), &*target.workload);
        let (mut replicas, mut image, mut generation) = (3, "app:1".to_owned(), 0);
        for &time in times {
            let user = choose_item(random, &["alice", "alice", "alice", BOT_USER, PIPELINE_USER]);
            let previous_replicas = replicas;
            match random.u8(..10) {
                0 => {
                    let uri =
                        format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{name}-scaler");
                    let mut entry = build_audit_entry(time, user, "update", &uri);
                    let reference = json!({"kind": "Deployment", "name": choose_item(random, &["web", "api"])});
                    entry["requestObject"] =
                        json!({"spec": {"scaleTargetRef": reference, "maxReplicas": random.u8(5..9)}});
                    self.audit.push((time, entry));
                    continue;
                }
                1 => {
                    let pod = format!("pods/{name}-549fd7c4f6-w72wq");
                    let uri = choose_item(random, &["configmaps/settings", "secrets/tls", &pod]);
                    let verb = if uri.starts_with("pods") { "delete" } else { "patch" };
                    self.audit.push((
                        time,
                        build_audit_entry(time, user, verb, &format!("/api/v1/namespaces/{namespace}/{uri}")),
                    ));
                    continue;
                }
                2..5 => replicas = random.u32(2..6),
                _ => image = format!("app:{}", random.u8(..4)),
            }
            generation += 1;
            let deployment = build_deployment(name, generation, replicas, &image);
            let mut entry = build_deployment_write(time, user, namespace, &deployment);
            self.audit.extend((random.u8(..8) > 0).then(|| (time, entry.clone())));
            // Another export has the same request at a lower audit level.
            entry.as_object_mut().unwrap().retain(|key, _| !key.ends_with("Object"));
            self.audit.extend((random.u8(..4) == 0).then_some((time, entry)));
            for delay in [TimeDelta::seconds(1), generate_duration(random)].into_iter().filter(|_| random.bool()) {
                let mut status =
                    build_deployment_write(time + delay, "system:kube-controller-manager", namespace, &deployment);
                status["requestURI"] = format!("{}/status", status["requestURI"].as_str().unwrap()).into();
                self.audit.push((time + delay, status));
            }
            if replicas != previous_replicas {
                self.add_resize_events(random, target, time, previous_replicas, replicas);
            }
            self.add_reported_write(random, target, time);
        }
    }

    fn add_resize_events(
        &mut self,
        random: &mut Rng,
        target: &Target,
        time: Time,
        from_replicas: u32,
        to_replicas: u32,
    ) {
        let (name, direction) = (&target.workload, if to_replicas > from_replicas { "up" } else { "down" });
        let resize = (
            "Deployment",
            name.to_string(),
            "ScalingReplicaSet",
            format!("Scaled {direction} replica set {name}-549fd7c4f6 from {from_replicas} to {to_replicas}"),
        );
        let rescale = (
            "HorizontalPodAutoscaler",
            format!("{name}-scaler"),
            "SuccessfulRescale",
            format!("New size: {to_replicas}; reason: load"),
        );
        for (kind, name, reason, message) in [resize].into_iter().chain((random.u8(..3) == 0).then_some(rescale)) {
            let first_time = if random.u8(..3) == 0 { time - generate_duration(random) } else { time };
            let event = json!({
                "involvedObject": {"kind": kind, "namespace": target.namespace, "name": name}, "type": "Normal", "reason": reason,
                "message": message, "firstTimestamp": first_time, "lastTimestamp": time, "count": random.u8(1..6),
            });
            self.events.push((time, event));
        }
    }

    fn add_reported_write(&mut self, random: &mut Rng, target: &Target, time: Time) {
        let action = Action::new(choose_item(random, &[ActionKind::Rollback, ActionKind::Unclear]), target.clone());
        match random.u8(..12) {
            0 => self.gate_writes.push(GateWrite {
                id: time.to_string(),
                cluster: "prod".into(),
                action,
                not_before: time,
                at: time,
            }),
            1..4 => {
                let actor = choose_item(random, &["kubectl", BOT_USER]);
                let observed = ObservedAction::new(
                    time,
                    action,
                    actor,
                    ActorClass::Unknown,
                    EvidenceSource::Watcher,
                    format!("{target}{time}"),
                );
                let not_before = random.bool().then(|| time - generate_duration(random));
                self.add_watch_entry(
                    time,
                    WatchLogEntry::Action {
                        observed: ObservedAction { not_before, ..observed }.into(),
                        by_manager: true,
                    },
                );
            }
            _ => {}
        }
    }
}
