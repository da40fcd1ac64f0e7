"""A fake of the kubelet's log endpoint, which the API server calls for `kubectl logs`.

DIR/logs.json defines the log text of each pod. The first matching rule applies:
    [{"pods": "NAMESPACE/NAME_GLOB", "previous": false, "text": "..."}]
A pod that matches no rule has an empty log and no previous container.
"""

import json
import ssl
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


def apply_log_options(text: str, options: dict[str, str]) -> bytes:
    """Apply the `tailLines`, `timestamps` and `limitBytes` query parameters to `text`."""
    lines = text.splitlines(keepends=True)
    if "tailLines" in options:
        lines = lines[max(0, len(lines) - int(options["tailLines"])) :]
    timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z " if options.get("timestamps") == "true" else ""
    body = "".join(timestamp + line for line in lines).encode()
    return body[: int(options.get("limitBytes", len(body)))]


def build_response(directory: Path, request_path: str) -> tuple[int, bytes]:
    """Return the HTTP status and body for a GET of `request_path`."""
    url = urlsplit(request_path)
    options = dict(parse_qsl(url.query))
    previous = options.get("previous") == "true"
    match url.path.split("/"):
        case ["", "containerLogs", namespace, pod, container]:
            for rule in json.loads((directory / "logs.json").read_text()):
                if rule["previous"] == previous and fnmatchcase(f"{namespace}/{pod}", rule["pods"]):
                    return 200, apply_log_options(rule["text"], options)
            if previous:
                return 400, f'previous terminated container "{container}" in pod "{pod}" not found'.encode()
            return 200, b""
        case _:
            return 404, b"only logs are served"


def create_server(directory: Path) -> ThreadingHTTPServer:
    """Return an HTTPS server that is bound to a free loopback port. The caller starts it with `serve_forever`."""

    class LogRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = build_response(directory, self.path)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    server = ThreadingHTTPServer(("127.0.0.1", 0), LogRequestHandler)
    server.socket = tls_context.wrap_socket(server.socket, server_side=True)
    return server
