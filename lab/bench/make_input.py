"""Print a large benchmark input: copies of the recording, each shifted by one more hour and in its own namespaces."""

import argparse
import gzip
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

RECORDING_DIRECTORY = Path(__file__).parents[2] / "testdata/cluster"
RECORDED_HOUR = datetime(2027, 1, 2, 13)


def read_recording(name: str) -> str:
    return gzip.decompress((RECORDING_DIRECTORY / name).read_bytes()).decode()


def load_audit_lines(repeat_count: int) -> list[str]:
    """Return the lines of the recorded audit log, with each read and lease renewal repeated `repeat_count` times."""

    def is_read_or_lease(line: str) -> bool:
        event = json.loads(line)
        return event["verb"] in ("get", "list", "watch") or event.get("objectRef", {}).get("resource") == "leases"

    return [
        line
        for line in read_recording("audit.jsonl.gz").splitlines()
        for _ in range(repeat_count if is_read_or_lease(line) else 1)
    ]


def load_events(indent: int | None) -> list[str]:
    """Return each recorded Kubernetes event as JSON, indented by `indent` spaces or compact if it is None."""
    separators = (",", ": " if indent else ":")
    items = json.loads(read_recording("events-core.json.gz"))["items"]
    return [json.dumps(event, indent=indent, separators=separators) for event in items]


def wrap_in_cloudwatch_event(line: str) -> str:
    return json.dumps({"logStreamName": "kube-apiserver-audit-0", "timestamp": 0, "message": line, "eventId": "0"})


def wrap_in_loki_entry(line: str) -> str:
    return json.dumps({"labels": {"job": "audit"}, "line": line, "timestamp": "2027-01-02T13:00:00Z"})


@dataclass
class InputShape:
    """The layout of a generated file: its records, their envelope, and the text around and between them."""

    load_records: Callable[[], list[str]]
    wrap: Callable[[str], str] = str
    prefix: str = ""
    separator: str = "\n"
    suffix: str = "\n"


SHAPES = {
    "quiet": InputShape(lambda: load_audit_lines(100)),
    "busy": InputShape(lambda: load_audit_lines(1)),
    "loki": InputShape(lambda: load_audit_lines(10), wrap_in_loki_entry),
    "cloudwatch": InputShape(lambda: load_audit_lines(10), wrap_in_cloudwatch_event, '{"events": [\n', ",\n", "\n]}\n"),
    "event-lines": InputShape(lambda: load_events(None)),
    "event-list": InputShape(
        lambda: load_events(4), str, '{"apiVersion": "v1", "items": [\n', ",\n", '\n], "kind": "List"}\n'
    ),
}


def build_template(shape: InputShape) -> bytes:
    """Return one copy of the recording, with the placeholders @HOUR@, @COPY@ and @ID@ where copies differ."""
    incidents = map(json.loads, (RECORDING_DIRECTORY / "incidents.jsonl").read_text().splitlines())
    namespaces = "|".join(sorted({incident["namespace"] for incident in incidents if incident["namespace"]}))
    text = "\0".join(shape.load_records())
    text = re.sub(rf'("namespace": ?"|/namespaces/)({namespaces})\b', r"\1\2-@COPY@", text)
    text = re.sub(r'("(?:auditID|uid)": ?")[0-9a-f]{6}', r"\1@ID@", text)
    template = shape.separator.join(map(shape.wrap, text.split("\0")))
    return template.replace(f"{RECORDED_HOUR:%Y-%m-%dT%H}:", "@HOUR@").encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("megabytes", type=int)
    args = parser.parse_args()

    shape, output = SHAPES[args.shape], sys.stdout.buffer
    text = build_template(shape)
    for copy_index in range(max(1, round(args.megabytes * 1e6 / len(text)))):
        hour = f"{RECORDED_HOUR + timedelta(hours=copy_index):%Y-%m-%dT%H}:".encode()
        output.write((shape.separator if copy_index else shape.prefix).encode())
        output.write(
            text.replace(b"@HOUR@", hour).replace(b"@COPY@", b"%d" % copy_index).replace(b"@ID@", b"%06x" % copy_index)
        )
    output.write(shape.suffix.encode())


if __name__ == "__main__":
    main()
