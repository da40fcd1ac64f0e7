"""Fake kubelets, which run no containers and use only the standard library.

Usage: node.py DIR SERVER NODE...

Each kubelet registers its Node, renews its Lease, reports pod status, emits the usual events and completes pod
deletions, all as system:node:<name>. Pods and nodes are healthy unless a rule in DIR/faults.json matches them:
    [["pod", "NAMESPACE/NAME_GLOB", "crash"], ["image", "GLOB", "oom"], ["node", "GLOB", "notready"]]
A pod's fault is crash, oom or unready. The first matching rule applies.
"""

import csv
import json
import ssl
import sys
import threading
import time
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

import pod_logs

JsonObject = dict[str, Any]
FaultRules = list[tuple[str, str, str]]

LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
TERMINATION_BY_FAULT = {"crash": ("Error", 1), "oom": ("OOMKilled", 137)}


def format_current_time(pattern: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.now(UTC).strftime(pattern)


def find_fault(faults: FaultRules, kind: str, name: str) -> str | None:
    """Return the state of the first rule in `faults` that matches `kind` and `name`, or None."""
    return next((state for rule_kind, glob, state in faults if rule_kind == kind and fnmatchcase(name, glob)), None)


def build_node_status(ready: bool, log_port: int) -> JsonObject:
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "250"}
    condition = {
        "type": "Ready",
        "status": str(ready),
        "reason": "KubeletReady" if ready else "KubeletNotReady",
        "lastHeartbeatTime": format_current_time(),
        "lastTransitionTime": format_current_time(),
    }
    return {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [condition],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
    }


def build_pod_status(pod: JsonObject, state: str) -> JsonObject:
    container: JsonObject = {
        "ready": state == "ok",
        "restartCount": 0,
        "state": {"running": {"startedAt": format_current_time()}},
    }
    if state in TERMINATION_BY_FAULT:
        reason, exit_code = TERMINATION_BY_FAULT[state]
        container |= {
            "restartCount": 5,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": reason, "exitCode": exit_code, "finishedAt": format_current_time()}},
        }
    return {
        "phase": "Running",
        "startTime": pod["status"].get("startTime", format_current_time()),
        "conditions": [
            {
                "type": kind,
                "status": str(kind == "Initialized" or state == "ok"),
                "lastTransitionTime": format_current_time(),
            }
            for kind in ("Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": spec["name"], "image": spec["image"], "imageID": "", **container}
            for spec in pod["spec"]["containers"]
        ],
    }


class FakeKubelet:
    def __init__(self, directory: Path, server: str, name: str, log_port: int) -> None:
        self.directory, self.server, self.name, self.log_port = directory, server, name, log_port
        self.cache: dict[str, dict[str, JsonObject]] = {"pods": {}, "nodes": {}}
        self.reported_states: dict[str, str] = {}
        self.ready: bool | None = None
        self.cordoned = False
        self.lease_renewed_at = 0.0
        tokens = {user: token for token, user, *_ in csv.reader((directory / "tokens.csv").read_text().splitlines())}
        self.headers = {"Authorization": "Bearer " + tokens[f"system:node:{name}"], "User-Agent": "kubelet-stand-in"}
        self.tls_context = ssl.create_default_context(cafile=directory / "ca.crt")
        self.connection = self.open_connection(30)

    def open_connection(self, timeout: float | None) -> HTTPSConnection:
        return HTTPSConnection(self.server.removeprefix("https://"), context=self.tls_context, timeout=timeout)

    def send_request(self, method: str, path: str, body: JsonObject) -> None:
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        self.connection.request(method, path, json.dumps(body), {**self.headers, "Content-Type": content_type})
        response = self.connection.getresponse()
        text = response.read()
        if response.status >= 400 and response.status not in (404, 409):
            raise OSError(f"{method} {path}: {response.status} {text[:200]!r}")

    def watch_resource(self, resource: str, field: str) -> None:
        """Mirror the objects whose `field` equals this node's name into `self.cache`, reconnecting after errors."""
        path = f"/api/v1/{resource}?watch=true&resourceVersion=0&fieldSelector={field}%3D{self.name}"
        while True:
            try:
                connection = self.open_connection(None)
                connection.request("GET", path, None, self.headers)
                objects = self.cache[resource] = {}
                for event in map(json.loads, connection.getresponse()):
                    uid = event["object"]["metadata"]["uid"]
                    if event["type"] == "DELETED":
                        objects.pop(uid, None)
                    else:
                        objects[uid] = event["object"]
            except (OSError, HTTPException, KeyError, ValueError) as error:
                print(self.name, "watch:", repr(error), flush=True)
            time.sleep(1)

    def sync_node(self, ready: bool) -> None:
        """Register the Node on the first call, report readiness and cordon changes, and renew the Lease."""
        if self.ready is None:
            labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux"}
            self.send_request("POST", "/api/v1/nodes", {"metadata": {"name": self.name, "labels": labels}})
            lease = {"holderIdentity": self.name, "leaseDurationSeconds": 40}
            self.send_request("POST", LEASES_PATH, {"metadata": {"name": self.name}, "spec": lease})
        if ready != self.ready:
            self.send_request(
                "PATCH", f"/api/v1/nodes/{self.name}/status", {"status": build_node_status(ready, self.log_port)}
            )
            self.emit_node_event("NodeReady" if ready else "NodeNotReady")
            self.ready = ready
        for node in list(self.cache["nodes"].values()):
            if node["spec"].get("unschedulable", False) != self.cordoned:
                self.emit_node_event("NodeSchedulable" if self.cordoned else "NodeNotSchedulable")
                self.cordoned = not self.cordoned
        if time.time() - self.lease_renewed_at > 10:
            self.send_request(
                "PATCH",
                f"{LEASES_PATH}/{self.name}",
                {"spec": {"renewTime": format_current_time("%Y-%m-%dT%H:%M:%S.%fZ")}},
            )
            self.lease_renewed_at = time.time()

    def emit_node_event(self, reason: str) -> None:
        involved_object = {"kind": "Node", "name": self.name, "uid": self.name}
        self.emit_event(involved_object, reason, f"Node {self.name} status is now: {reason}", "Normal")

    def emit_pod_event(self, pod: JsonObject, reason: str, message: str, event_type: str = "Normal") -> None:
        involved_object = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        field = f"spec.containers{{{pod['spec']['containers'][0]['name']}}}"
        self.emit_event(
            {"apiVersion": "v1", "kind": "Pod", "fieldPath": field, **involved_object}, reason, message, event_type
        )

    def emit_event(self, involved_object: JsonObject, reason: str, message: str, event_type: str) -> None:
        event = {
            "metadata": {"name": f"{involved_object['name']}.{time.time_ns():x}"},
            "involvedObject": involved_object,
            "reason": reason,
            "message": message,
            "type": event_type,
            "count": 1,
            "firstTimestamp": format_current_time(),
            "lastTimestamp": format_current_time(),
            "source": {"component": "kubelet", "host": self.name},
            "reportingComponent": "kubelet",
            "reportingInstance": self.name,
        }
        self.send_request("POST", f"/api/v1/namespaces/{involved_object.get('namespace', 'default')}/events", event)

    def sync_pod(self, pod: JsonObject, faults: FaultRules) -> None:
        """Update the status of `pod`, or complete its deletion, if its state has changed since the last call."""
        namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        path, container = f"/api/v1/namespaces/{namespace}/pods/{name}", pod["spec"]["containers"][0]
        fault = find_fault(faults, "pod", f"{namespace}/{name}") or find_fault(faults, "image", container["image"])
        state = "deleted" if "deletionTimestamp" in pod["metadata"] else fault or ("ok" if self.ready else "unready")
        previous_state = self.reported_states.get(uid)
        if state == previous_state:
            return
        if state == "deleted":
            self.emit_pod_event(pod, "Killing", f"Stopping container {container['name']}")
            self.send_request("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        else:
            self.send_request("PATCH", f"{path}/status", {"status": build_pod_status(pod, state)})
            if previous_state is None:
                self.emit_pod_event(pod, "Started", f"Started container {container['name']}")
            if state in TERMINATION_BY_FAULT:
                message = f"Back-off restarting failed container {container['name']} in pod {name}_{namespace}({uid})"
                self.emit_pod_event(pod, "BackOff", message, "Warning")
        self.reported_states[uid] = state

    def run(self) -> None:
        for selector in (("pods", "spec.nodeName"), ("nodes", "metadata.name")):
            threading.Thread(target=self.watch_resource, args=selector, daemon=True).start()
        while True:
            try:
                faults = json.loads((self.directory / "faults.json").read_text())
                self.sync_node(not find_fault(faults, "node", self.name))
                for pod in list(self.cache["pods"].values()):
                    self.sync_pod(pod, faults)
            except (OSError, HTTPException) as error:
                print(self.name, repr(error), flush=True)
                self.connection.close()
            time.sleep(0.2)


def main(directory: str, server: str, *names: str) -> None:
    log_server = pod_logs.create_server(Path(directory))
    for name in names:
        threading.Thread(
            target=FakeKubelet(Path(directory), server, name, log_server.server_port).run, daemon=True
        ).start()
    log_server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
