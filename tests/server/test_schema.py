"""Requests that schemathesis makes from openapi.json get no server error, and only answers that it describes.

The full form: SCHEMA_EXAMPLES=100 pytest -s tests/server/test_schema.py
"""

import os
import subprocess
import sys

from server.harness import HERE

EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", 0))
# A 503 is the right answer to a request for a device that is not there.
CONFIGURATION = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "503"]
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_nothing(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    effort = [f"--max-examples={EXAMPLES}"] if EXAMPLES else ["--max-examples=3", "--phases=fuzzing"]
    schema = HERE.parents[1] / "api_schemas" / "openapi.json"
    command = [sys.executable, "-m", "schemathesis.cli", "run", schema, f"--url={server.url}", f"--checks={CHECKS}"]
    bugs = [f'lowerdeck_answers_total{{source="{source}",status="internal_error"}}' for source in ("worker", "shared")]
    before = list(map(server.metric, bugs))
    done = subprocess.run(
        [*command, "--seed=1", *effort],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
        check=False,
    )
    print(done.stdout[-3000:])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 21" in done.stdout
    assert list(map(server.metric, bugs)) == before
