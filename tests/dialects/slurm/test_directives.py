"""What a script's options come to, without a cluster."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.errors import BadInput, ClusterError
from clustermgr.core.expressions import parse
from clustermgr.dialects.slurm.sbatch import SYNTAX
from clustermgr.dialects.slurm.submitting import amounts, conditions, directives

SMALL = {"cpus": 8, "gpus": 2, "memory_mib": 16_000, "pool": False}
NODES = [SMALL, SMALL, {**SMALL, "cpus": 16, "gpus": 4}]


def read(lines):
    warnings = []
    script = directives.script_text(f"#!/bin/sh\n{lines}".encode())
    return directives.read(script, SYNTAX, warnings.append), warnings


def test_directives_are_split_as_slurm_splits_them():
    options, warnings = read(
        "\n# a remark\n#SBATCH -J 'two words' --mem 1G  # why\n##SBATCH --hold\n# SBATCH --hold\n"
        '#SBATCH\t--comment="a # b" -c2\n#SBATCH--time=5 --job-n=later\n'
    )
    assert options == {
        "job-name": "later",
        "mem": "1G",
        "comment": "a # b",
        "cpus-per-task": "2",
        "time": "5",
    }
    assert warnings == []


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (
            "set -e\n#SBATCH -c 2\n#SBATCH -n 2",
            "line 3 is ignored, as in Slurm: it follows the first",
        ),
        ("  #SBATCH -c 2", "line 2 is ignored, as in Slurm: it is indented"),
        ("#PBS -l nodes=2", "#PBS lines are not read"),
    ],
)
def test_a_directive_that_counts_for_nothing_gets_one_warning(lines, warning):
    options, [said] = read(lines)
    assert (options, warning in said) == ({}, True)


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("#SBATCH --memory=1G", "line 2: unrecognized option"),
        ("#SBATCH --mem = 1G", "line 2: Invalid directive found in batch script: 1G"),
        ("#SBATCH \u2013\u2013mem=1G", "Invalid directive"),
        ("#SBATCH -J 'open", "line 2: No closing quotation"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("true\r\n", "DOS line breaks"),
    ],
)
def test_mistakes_are_named(lines, error):
    with pytest.raises(BadInput, match=error):
        read(lines)


def test_a_script_whose_lines_end_in_a_carriage_return_is_not_taken_for_one_line():
    with pytest.raises(BadInput, match="Mac line breaks"):
        directives.script_text(b"#!/bin/sh\r#SBATCH -c 2\rtrue\r")


@pytest.mark.parametrize(
    ("flags", "nodes", "cpus", "gpus", "memory_mib"),
    [
        ("", 1, 1, 0, None),
        ("-n 4 -c 2 --mem-per-cpu 1G", 1, 8, 0, 8192),
        ("-n 20", 2, 10, 0, None),
        ("-N 2-4 -n 3 --mem 1500K", 2, 2, 0, 2),
        ("-N 3 -n 2", 2, 1, 0, None),
        ("-n 8 --ntasks-per-node 4 --gpus-per-task 1 --mem-per-gpu 100", 2, 4, 4, 400),
        ("-N 2 --gpus 4 --cpus-per-gpu 3", 2, 6, 2, None),
        ("--gres gpu --mem-per-cpu 5 --mem 7", 1, 1, 1, 7),
        ("--exclusive --mem 0", 1, 8, 0, 16_000),
        ("--exclusive -c 9", 1, 16, 0, None),
    ],
)
def test_what_each_node_books(flags, nodes, cpus, gpus, memory_mib):
    got = amounts.work_out(SYNTAX.read(flags.split())[0], 0, lambda: NODES)
    assert (got.nodes, got.cpus, got.gpus, got.memory_mib) == (nodes, cpus, gpus, memory_mib)


@pytest.mark.parametrize(
    "flag", ["--gres=gpu:a100:2", "--gpus=a100:2", "--gpus-per-node=a100:2", "-Ga100:2"]
)
def test_gpus_of_a_type(flag):
    got = amounts.work_out(SYNTAX.read([flag])[0], 0, lambda: NODES)
    assert (got.gpu_model, got.gpus) == ("a100", 2)


def test_shards_are_no_whole_gpu():
    got = amounts.work_out(SYNTAX.read(["--gres=shard:a100:10"])[0], 0, lambda: NODES)
    assert (got.gpu_model, got.gpus, got.shards) == ("a100", 0, 10)


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [("fast", True), ("ib&fast", True), ("(slow|x-1),ib", True), ("slow", False)],
)
def test_features_are_true_attributes_or_words_of_one(constraint, holds):
    [clause] = conditions.requirements({"constraint": constraint})
    assert parse(clause).holds({}, {"fast": True, "Features": "ib,x-1"}) is holds


WORDS = """#SBATCH -N -n -c -G -J --mem --mem-per-gpu --mem-per-cpu --gres --gpus-per-task
    --exclusive
    --ntasks-per-node --ntasks-per-gpu --help
    -- - = 0 1 3 2-1 1G gpu gpu:0 gpu:: :1 a,b ' " \\ # ²"""


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(WORDS.split()), max_size=4).map(" ".join), max_size=3))
def test_any_directives_are_refused_or_book_something(lines):
    try:
        options, _ = read("".join(f"#SBATCH {line}\n" for line in lines))
        got = amounts.work_out(options, 0, lambda: NODES)
    except ClusterError:
        return
    assert min(got.nodes, got.cpus, got.tasks) >= 1
    assert got.nodes * got.cpus >= got.tasks
