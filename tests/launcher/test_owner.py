import os
import pwd
import tempfile
from pathlib import Path

import pytest

from clustermgr.client import config
from clustermgr.launcher import owner

OURS = config.Config("http://127.0.0.1:8088", "ours")


def test_a_login_to_another_cluster_is_kept_but_our_own_old_port_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERMGR_HOME", str(tmp_path))
    config.save(config.Config("https://lab:8088", "theirs"))
    kept = owner.save_config(OURS)
    assert owner.save_config(OURS._replace(url="http://127.0.0.1:9000")) is None
    assert "theirs" in kept.read_text()
    assert kept.stat().st_mode & 0o777 == 0o600


def test_that_login_is_kept_even_if_the_environment_names_our_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERMGR_HOME", str(tmp_path))
    monkeypatch.setenv("CLUSTERMGR_URL", OURS.url)
    config.save(config.Config("https://lab:8088", "theirs"))
    assert "theirs" in owner.save_config(OURS).read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, as under sudo")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_under_sudo_the_caller_is_the_owner_and_gets_a_login_too(tmp_path, monkeypatch):
    nobody = pwd.getpwnam("nobody")
    monkeypatch.delenv("CLUSTERMGR_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SUDO_USER", "nobody")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        caller = pwd.struct_passwd((*nobody[:5], home, nobody.pw_shell))
        monkeypatch.setattr(pwd, "getpwnam", {"nobody": caller}.__getitem__)
        assert owner.account() == caller
        owner.save_config(OURS)
        theirs = Path(home, ".config/clustermgr/client.toml")
        assert theirs.stat().st_uid == nobody.pw_uid
        assert theirs.read_text() == config.config_path().read_text()

        monkeypatch.setenv("XDG_CONFIG_HOME", f"{home}/.config")  # as under `sudo -E`
        owner.save_config(OURS)
        assert theirs.stat().st_uid == nobody.pw_uid
