#!/usr/bin/env python3
"""Run the HolmesGPT CLI as a `command` agent. This script's arguments are forwarded to `holmes ask`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

incident = json.load(sys.stdin)
with tempfile.TemporaryDirectory() as directory:
    prompt_path, result_path = Path(directory, "prompt"), Path(directory, "result.json")
    prompt_path.write_text(
        f"{incident['instructions']}\n"
        "- End with your proposal as one JSON object in a ```json block, following this schema:\n"
        f"{json.dumps(incident['schema'])}\n\n{incident['briefing']}"
    )
    command = ["holmes", "ask", "--no-interactive", "--bash-always-deny", *sys.argv[1:]]
    environment = os.environ | {"ENABLE_TELEMETRY": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    file_flags = ["--prompt-file", str(prompt_path), "--json-output-file", str(result_path)]
    # holmes can fail with exit code 0, so check for the result file instead of the exit code.
    subprocess.run([*command, *file_flags], env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)
    if not result_path.exists():
        sys.exit("holmes did not write its --json-output-file")
    output = json.loads(result_path.read_text())

print(json.dumps({"text": output["result"], "tokens": output["total_tokens"], "cost": output["total_cost"] or None}))
