"""Files for which HTCondor's own answer is known."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

CASES = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/job.sub"))
ENVIRONMENT = {"CASE_USER": "alice", "CASE_DATA": "sets/one", "CASE_NOTE": "two words"}
SAVED_AS = {
    "it is": lambda data: data,
    "on Windows": lambda data: b"\xef\xbb\xbf" + clean(data).replace(b"\n", b"\r\n"),
    "with blank lines": lambda data: data + b"\n \n\t\n\n",
    "with tabs": lambda data: b"\t" + clean(data).replace(b"\n", b"\t\n\t"),
}


def clean(data):
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def test_no_case_is_missing():
    assert len(CASES) == 40


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_file_gives_the_jobs_that_htcondor_gives(
    case, saved_as, dry_run_file, tmp_path, monkeypatch
):
    folder = shutil.copytree(case, tmp_path / "case")
    for path in folder.iterdir():
        if path.suffix in (".sub", ".txt", ".inc"):
            path.write_bytes(SAVED_AS[saved_as](path.read_bytes()))
    expected = json.loads((case / "expected.json").read_bytes())
    monkeypatch.chdir(folder)

    with mock.patch.dict(os.environ, ENVIRONMENT, clear=True):
        result = dry_run_file("job.sub")

    if "error" in expected:
        assert expected["error"].lower() in result.error.lower()
    else:
        assert result.status == 0, result.stderr
        pairs = zip(result.jobs, expected["jobs"], strict=True)
        assert [{name: job[name] for name in wanted} for job, wanted in pairs] == expected["jobs"]
