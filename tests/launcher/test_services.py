import shutil
import subprocess

import pytest
from click.testing import CliRunner

from clustermgr.cli.main import main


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
