"""Tables in and out, copies of job clusters, and snapshots of source."""

import csv
import io
import subprocess
from pathlib import Path

import pytest

from clustermgr import BadInput
from clustermgr.client.running import snapshots
from clustermgr.client.running.tables import read_table


@pytest.mark.parametrize(
    "saved",
    [
        'lr,the name\n0.1,"é, b"\n-2,\n',
        '\ufeff"lr","the name",\r\n0.1,"é, b",\r\n,,\r\n-2,,\r\n',
        "lr;the name\r0,1;é, b\r-2;\r",
        "sep=;\nlr;the name\n0.1;é, b\n-2;",
        "\nlr\tthe name \n0.1\té, b\n-2\t\n",
        ',lr,the name\n0, 0.1, "é, b"\n1,-2,\n',
    ],
)
def test_a_table_gives_the_same_jobs_however_it_was_saved(tmp_path, saved):
    (tmp_path / "t").write_bytes(saved.encode())

    table = read_table(str(tmp_path / "t"), print)

    assert table == (["lr", "the_name"], [["0.1", "é, b"], ["-2", ""]])


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("a,b\n", "a line for each job"),
        ("a,b\n1,2,3\n", "Line 2 .* has 3 cells"),
        ("a,b\n1\n", "Line 2 .* has 1 cell"),
        ("Title\na,b\n1,2\n", "names must come first"),
        ("Title,\na,b\n1,2\n", "no title above"),
        ("1,2\n3,4\n", "must name the columns"),
        ("a,a\n1,2\n", "already has a meaning"),
        ('a\n"1\n2\n', "Check its quotes"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, saved, words):
    (tmp_path / "t").write_text(saved)

    with pytest.raises(BadInput, match=words):
        read_table(str(tmp_path / "t"), print)


@pytest.mark.parametrize("last", ["-,ms", 'c,"1,024"', "c,", "Total,3"])
def test_a_row_that_is_probably_not_meant_gets_a_warning(tmp_path, last):
    (tmp_path / "t").write_text(f"name,n\na,1\nb,2\n{last}\n")
    warnings = []

    assert len(read_table(str(tmp_path / "t"), warnings.append).rows) == 3
    assert [text[:6] for text in warnings] == ["line 4"]


def test_rows_go_in_and_results_come_out(cli):
    Path("t.csv").write_text('code,status\n0,-0.5\n3,=1+1\n0,"a;@b"\n')
    script = r'echo first; printf "10%%\r\033[1m%s\n\n" "$0"; exit {code}'
    cluster = cli.submit(f"--wait --each-row t.csv -- sh -c '{script}' {{status}}", status=1)

    def table(options):
        return list(csv.DictReader(io.StringIO(cli(f"q {options} --csv").stdout.lstrip("\ufeff"))))

    rows = table(cluster)

    assert [(r["status (value)"], r["last_line"], r["result"]) for r in rows] == [
        ("-0.5", "-0.5", "exit 0"),
        ("'=1+1", "'=1+1", "exit 3"),
        ("a;'@b", "a;'@b", "exit 0"),
    ]
    for row, job in zip(rows, cli.json(f"q {cluster}"), strict=True):
        assert float(row["run_seconds"]) == round(job["run_seconds"], 3)
        assert (row["job"], int(row["peak_memory_mib"])) == (job["id"], job["peak_memory_mib"])
    assert table(f"{cluster} --status failed") == rows[1:2]
    assert table(f"{cluster}.0 {cluster}.2") == rows[::2]


def test_a_copy_has_the_same_jobs_and_files_and_the_changes(cli):
    Path("in").write_text("then\n")
    script = "echo $(cat in) {x} $A $B $OMP_NUM_THREADS > out{x}"
    first = cli.submit(f"--hold --send in --each x=p,q --env A=1 --env B=1 -- sh -c '{script}'")
    cli(f"edit {first}.1 --cpus 2 --time 1h")
    Path("in").write_text("now\n")

    copy = int(cli(f"rerun {first} --terse --wait --env B=2 --time 2h").stdout)

    assert Path("outp").read_text() + Path("outq").read_text() == "then p 1 2 1\nthen q 1 2 2\n"
    assert [job["time_limit_seconds"] for job in cli.json(f"q {copy}")] == [7200, 7200]
    assert cli.statuses(first) == ["HELD", "HELD"]


def git(*words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def test_a_snapshot_runs_the_code_that_was_submitted(cli, tmp_path):
    Path("src/own").mkdir(parents=True)
    files = {"pyproject.toml": "", ".gitignore": "data\n", "data": "", "gone": ""}
    files |= {
        "src/own/__init__.py": "X = 1",
        "main.py": "import own, os; print(own.X, *sorted(os.listdir()))",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    clean = cli.submit("--hold --snapshot -- true")
    Path("gone").unlink()
    Path("new").touch()

    env = {"PYTHONPATH": str(tmp_path / "src")}
    result = cli("run --terse --hold --snapshot -- python3 main.py data", env=env)
    Path("src/own/__init__.py").write_text("X = 2")
    cli(f"release {result.stdout}")

    assert cli(f"logs -f {result.stdout}").stdout == "1 .gitignore main.py new pyproject.toml src\n"
    assert "data is not in the snapshot" in result.stderr
    assert f"{git('rev-parse', 'HEAD')}, dirty" in cli(f"show {result.stdout}").stdout
    assert f"{git('rev-parse', 'HEAD')}, clean" in cli(f"show {clean}").stdout
    cli(f"wait {result.stdout}")
    assert Path("src/own/__init__.py").read_text() == "X = 2"


def test_outside_git_environments_are_left_out_and_the_size_is_limited(tmp_path, monkeypatch):
    for name in ("a.py", "env/pyvenv.cfg", ".secret", "lib/b.py", "lib/__pycache__/b.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)

    assert snapshots.source_files(tmp_path, print) == ["a.py", "lib/b.py"]
    monkeypatch.setattr(snapshots, "MOST_BYTES", 10)
    with pytest.raises(BadInput, match=r"The largest are lib/b\.py, a\.py"):
        snapshots.source_files(tmp_path, print)
