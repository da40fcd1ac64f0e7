"""An SMTP server on loopback that appends one JSON line to FILE for each connection and each message.

Usage: smtp_server.py FILE PORT

It rejects recipients named `nobody`. If a message contains `vanish`, it closes the connection without a response.
"""

import asyncio
import json
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope, Session


def append_log_entry(entry: dict[str, object]) -> None:
    with Path(sys.argv[1]).open("a") as file:
        file.write(json.dumps(entry) + "\n")


class RecordingHandler:
    async def handle_RCPT(self, _server: SMTP, _session: Session, envelope: Envelope, to: str, _: list[str]) -> str:  # noqa: N802
        if to.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(to)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, _session: Session, envelope: Envelope) -> str:  # noqa: N802
        text = (envelope.original_content or b"").decode()
        append_log_entry({"to": envelope.rcpt_tos, "text": text})
        if "vanish" in text and server.transport:
            server.transport.close()
        return "250 OK"


def accept_connection() -> SMTP:
    append_log_entry({})
    return SMTP(RecordingHandler(), hostname="lab")


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(accept_connection, "127.0.0.1", int(sys.argv[2]))
    print("listening", flush=True)
    await server.serve_forever()


asyncio.run(main())
