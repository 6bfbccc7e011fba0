import os
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from clustermgr.agent import jobs_unit
from clustermgr.cli.main import main
from clustermgr.launcher import services
from clustermgr.launcher.doctor import logins


@pytest.fixture
def install(tmp_path):
    def run(*arguments, **env):
        env["CLUSTERMGR_HOME"] = str(tmp_path / "my 100% state")
        command = ["service", "install", "--into", str(tmp_path), *arguments]
        return CliRunner().invoke(main, command, env=env)

    return run


def test_the_unit_restarts_up_without_its_jobs_and_holds_no_secret(install, tmp_path):
    url = 'postgres://me:a"$b@db/jobs'
    result = install("--listen", "0.0.0.0", DATABASE_URL=url, CLUSTERMGR_TOKEN="mine")
    assert result.stdout == f"{tmp_path}/clustermgr.service\n"
    unit = (tmp_path / "clustermgr.service").read_text()
    assert '"clustermgr" "up" "--listen" "0.0.0.0"\n' in unit
    assert {"Delegate=yes", "KillMode=process", "Restart=on-failure"} <= set(unit.splitlines())
    assert f"EnvironmentFile={tmp_path}/my 100%% state/up.env" in unit
    assert "postgres://" not in unit

    settings = tmp_path / "my 100% state" / "up.env"
    assert settings.stat().st_mode & 0o777 == 0o600
    assert 'DATABASE_URL="postgres://me:a\\"\\$b@db/jobs"\n' in settings.read_text()
    assert "CLUSTERMGR_TOKEN" not in settings.read_text()


def test_an_agents_join_code_stays_out_of_its_unit(install, tmp_path):
    assert install("--agent", "--join", "cm1_code", "--cpus", "4").exit_code == 0
    unit = (tmp_path / "clustermgr-agent.service").read_text()
    assert '"clustermgr" "agent" "--cpus" "4"\n' in unit
    assert 'JOIN_CODE="cm1_code"' in (tmp_path / "my 100% state" / "agent.env").read_text()


@pytest.mark.parametrize("options", [["--cpu", "4"], ["--memory", "4 gigs"], ["--join", "x"]])
def test_options_that_up_would_refuse_make_no_unit(install, tmp_path, options):
    assert install(*options).exit_code == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's checker")
def test_systemd_accepts_the_unit(install):
    unit = install("--listen", "0.0.0.0").stdout.strip()
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    complaints = [line for line in checked.stderr.splitlines() if "clustermgr.service" in line]
    assert checked.returncode == 0, checked.stderr
    assert [line for line in complaints if "DelegateSubgroup" not in line] == []  # new in 254


def test_what_the_part_needs_from_the_shell_is_kept_in_private_and_named(install, tmp_path):
    needed = {"https_proxy": "http://me:hunter2@proxy", "NO_PROXY": "lab", "TMPDIR": "/scratch"}
    needed |= {"PGPASSWORD": "hunter2", "PGSSLMODE": "require", "SSL_CERT_FILE": "/etc/lab.pem"}
    result = install(**needed, SSH_AUTH_SOCK="/tmp/ssh", AWS_SECRET_ACCESS_KEY="mine")

    settings = (tmp_path / "my 100% state" / "up.env").read_text()
    assert {f'{name}="{value}"' for name, value in needed.items()} <= set(settings.splitlines())
    assert "SSH_AUTH_SOCK" not in settings
    assert "AWS_" not in settings
    unit = (tmp_path / "clustermgr.service").read_text()
    assert "hunter2" not in unit + result.output
    assert all(name in result.stderr for name in needed)
    assert "\nLimitMEMLOCK=infinity\n" in unit


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script first in PATH, and returns the file where it notes each call."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def make(name, script=""):
        (folder / name).write_text(f'#!/bin/sh\necho "$*" >> {folder}/calls\n{script}\n')
        (folder / name).chmod(0o755)
        return folder / "calls"

    return make


def uninstall(folder, *arguments):
    return CliRunner().invoke(main, ["service", "uninstall", "--into", str(folder), *arguments])


def test_uninstall_stops_the_unit_first_and_keeps_it_if_that_fails(
    install, stand_in, tmp_path, monkeypatch
):
    unit = Path(install("--agent").stdout.strip())
    monkeypatch.setattr(services, "SYSTEMD_RUNS", tmp_path)
    result = uninstall(tmp_path)
    assert (result.exit_code, "give --agent" in result.stderr) == (1, True)

    stand_in("systemctl", f'case "$*" in *show*) echo {unit};; *) echo Denied >&2; exit 1;; esac')
    assert "Denied" in uninstall(tmp_path, "--agent").stderr
    assert unit.exists()

    calls = stand_in("systemctl", f"echo {unit}")
    calls.unlink()
    assert uninstall(tmp_path, "--agent").exit_code == 0
    assert not unit.exists()
    told = calls.read_text().replace("--user ", "").splitlines()[1:]
    assert told == [f"stop {unit.name}", f"disable {unit.name}", "daemon-reload"]


def test_uninstall_leaves_another_unit_of_that_name_running(
    install, stand_in, tmp_path, monkeypatch
):
    install()
    monkeypatch.setattr(services, "SYSTEMD_RUNS", tmp_path)
    calls = stand_in("systemctl", "echo /etc/systemd/system/clustermgr.service")
    assert uninstall(tmp_path).exit_code == 0
    assert "stop" not in calls.read_text()


@pytest.mark.parametrize(
    ("version", "controllers", "is_needed"),
    [
        ("252.39", "memory", True),
        ("v258", "memory", True),
        ("257.1", "memory", False),
        ("252", "", False),
    ],
)
def test_install_shows_the_way_past_jobs_inside_an_older_unit(
    install, stand_in, tmp_path, monkeypatch, version, controllers, is_needed
):
    monkeypatch.setattr(services, "SYSTEMD_RUNS", tmp_path)
    monkeypatch.setattr(services, "CGROUPS", str(tmp_path))
    (tmp_path / "unit").mkdir()
    (tmp_path / "unit" / "cgroup.subtree_control").write_text(f"{controllers}\n")
    stand_in("systemctl", f'case "$*" in *Version*) echo {version};; *) echo /unit;; esac')
    assert (f"find {tmp_path}/unit -depth" in install().stderr) == is_needed


ALICE = "/user.slice/user-1000.slice"


@pytest.mark.parametrize(
    ("cgroup", "uid", "expected"),
    [
        ("0::/system.slice/clustermgr.service", 0, {"--slice=system.slice"}),
        ("0::/system.slice/a-b.slice/up.service/clustermgr-agent", 0, {"--slice=a-b.slice"}),
        ("4:memory:/\n1:name=systemd:/system.slice/up.service", 0, {"--slice=system.slice"}),
        (
            f"0::{ALICE}/user@1000.service/app.slice/up.service",
            1000,
            {"--user", "--slice=app.slice"},
        ),
        (f"0::{ALICE}/user@1000.service/app.slice/terminal.scope", 1000, None),
        (f"0::{ALICE}/user@1000.service/app.slice/terminal.service", 0, None),
        (f"0::{ALICE}/session-4.scope", 0, None),
        ("0::/system.slice/up.service", 1000, None),
        ("0::/", 0, None),
    ],
)
def test_a_services_jobs_get_a_scope_in_its_slice(
    stand_in, tmp_path, monkeypatch, cgroup, uid, expected
):
    stand_in("systemd-run")
    monkeypatch.setattr(jobs_unit, "OWN_CGROUPS", tmp_path / "cgroup")
    jobs_unit.OWN_CGROUPS.write_text(f"{cgroup}\n")
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    words = set(jobs_unit.launcher())
    assert words >= {"--scope", "--property=Delegate=yes", *expected} if expected else not words


def test_jobs_still_run_where_systemd_refuses_the_scope(stand_in, tmp_path, monkeypatch, caplog):
    stand_in("systemd-run", "echo Failed to connect to bus >&2; exit 1")
    monkeypatch.setattr(jobs_unit, "OWN_CGROUPS", tmp_path / "cgroup")
    jobs_unit.OWN_CGROUPS.write_text("0::/system.slice/clustermgr.service\n")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert jobs_unit.launcher() == []
    assert "Failed to connect to bus" in caplog.text


@pytest.mark.parametrize(
    ("removes", "lingers", "uid", "fix"),
    [
        ("true", "true", 0, "RemoveIPC=no"),
        ("true", "false", 1000, "enable-linger"),
        ("true", "true", 1000, ""),
        ("false", "false", 0, ""),
    ],
)
def test_doctor_names_the_fix_for_shared_memory_lost_at_logout(
    stand_in, monkeypatch, removes, lingers, uid, fix
):
    stand_in("busctl", f'case "$*" in *Linger) echo b {lingers};; *) echo b {removes};; esac')
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    finding = logins.shared_memory()
    assert (finding.level, fix in finding.fix) == ("warning" if fix else "ok", True)
