"""The DuckDB baseline for the `scorer actions` benchmark.

Usage: duckdb_actions.py SHAPE FILE, where SHAPE is the one that make_input.py generated FILE with.

It does less work than the scorer. It does not detect the format and keeps no object state, so it cannot detect no-op
writes, classify the changes of an apply or a Helm upgrade, or distinguish a rollout's steps from a scale action.
"""

import json
import sys

import duckdb

AUDIT_COLUMNS = {
    "stage": "VARCHAR",
    "verb": "VARCHAR",
    "requestURI": "VARCHAR",
    "requestReceivedTimestamp": "VARCHAR",
    "user": "STRUCT(username VARCHAR)",
    "responseStatus": "STRUCT(code INTEGER)",
    "requestObject": "JSON",
    "objectRef": "STRUCT(resource VARCHAR, subresource VARCHAR, namespace VARCHAR, name VARCHAR)",
}
EVENT_COLUMNS = {
    "reason": "VARCHAR",
    "message": "VARCHAR",
    "lastTimestamp": "VARCHAR",
    "involvedObject": "STRUCT(namespace VARCHAR, name VARCHAR)",
}

WRITES_QUERY = """
SELECT requestReceivedTimestamp, "user".username, objectRef.namespace, objectRef.name,
  CASE WHEN objectRef.subresource = 'scale' THEN 'scale'
       WHEN objectRef.resource = 'pods' THEN 'delete_pod'
       WHEN json_type(requestObject) = 'ARRAY' THEN 'rollback'
       WHEN contains(requestObject::VARCHAR, 'restartedAt') THEN 'rollout_restart'
       ELSE 'edit' END
FROM {}
WHERE stage = 'ResponseComplete' AND verb IN ('patch', 'update', 'delete') AND responseStatus.code < 300
  AND objectRef.resource IN ('deployments', 'statefulsets', 'daemonsets', 'pods', 'nodes', 'configmaps')
  AND NOT starts_with("user".username, 'system:') AND NOT contains(requestURI, 'dryRun')
ORDER BY 1
"""
SCALING_EVENTS_QUERY = """
SELECT lastTimestamp, involvedObject.namespace, involvedObject.name, message FROM {}
WHERE reason IN ('ScalingReplicaSet', 'SuccessfulRescale', 'NodeNotSchedulable', 'NodeSchedulable')
ORDER BY 1
"""


def build_jsonl_source(columns: dict[str, str]) -> str:
    """Return a SQL table expression that reads `columns` from a JSON Lines file."""
    return f"read_json(?, format = 'newline_delimited', columns = {columns})"


def build_document_source(key: str, columns: dict[str, str]) -> str:
    """Return a SQL table expression that reads `columns` from the array under `key` in a single JSON document."""
    items = {key: "STRUCT(" + ", ".join(f'"{name}" {sql_type}' for name, sql_type in columns.items()) + ")[]"}
    document = f"read_json(?, format = 'unstructured', maximum_object_size = 2000000000, columns = {items})"
    return f"(SELECT item.* FROM (SELECT unnest({key}) AS item FROM {document}))"


def build_embedded_source(column: str, table: str) -> str:
    """Return a SQL table expression that parses the audit events that `column` of `table` contains as strings."""
    return f"(SELECT event.* FROM (SELECT from_json({column}, '{json.dumps(AUDIT_COLUMNS)}') AS event FROM {table}))"


QUERIES = {
    "quiet": WRITES_QUERY.format(build_jsonl_source(AUDIT_COLUMNS)),
    "busy": WRITES_QUERY.format(build_jsonl_source(AUDIT_COLUMNS)),
    "loki": WRITES_QUERY.format(build_embedded_source("line", build_jsonl_source({"line": "VARCHAR"}))),
    "cloudwatch": WRITES_QUERY.format(
        build_embedded_source("message", build_document_source("events", {"message": "VARCHAR"}))
    ),
    "event-lines": SCALING_EVENTS_QUERY.format(build_jsonl_source(EVENT_COLUMNS)),
    "event-list": SCALING_EVENTS_QUERY.format(build_document_source("items", EVENT_COLUMNS)),
}

if __name__ == "__main__":
    for row in duckdb.execute(QUERIES[sys.argv[1]], [sys.argv[2]]).fetchall():
        print(*row, sep="\t")
