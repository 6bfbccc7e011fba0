"""More files and rows than one request or one write holds."""

import json
from pathlib import Path

import pytest

from clustermgr.cli import output
from clustermgr.core.bundles import SMALL_BYTES


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_files_of_all_sizes_go_and_come_back_in_several_bundles(cli):
    Path("data").mkdir()
    for number, size in enumerate([0, *range(120), *[SMALL_BYTES] * 12, SMALL_BYTES + 1]):
        Path(f"data/{number}").write_bytes(bytes([number]) * size)
    job = cli.submit("--wait --send data -- cp -r data copy")
    cli(f"fetch {job} --to again")
    assert contents("copy") == contents(f"again/{job}.0/copy") == contents("data")


@pytest.mark.parametrize("count", [0, 1, 500, 1001])
def test_a_list_that_is_printed_in_parts_reads_as_if_it_were_not(capsys, count):
    rows = [{"id": number, "values": {"x": ["é", None]}} for number in range(count)]
    output.print_json_list(iter(rows))
    assert capsys.readouterr().out == json.dumps(rows, indent=2) + "\n"
