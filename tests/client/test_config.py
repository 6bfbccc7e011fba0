import stat

import pytest

from clustermgr import BadInput
from clustermgr.client import config
from clustermgr.client.config import Config


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERMGR_HOME", str(tmp_path))
    return tmp_path / "client.toml"


def test_a_saved_file_is_private_even_where_an_open_one_was(path):
    path.touch(0o644)

    config.save(Config("https://head:8088", 'to"ken', "ab"))

    assert config.load() == ("https://head:8088", 'to"ken', "ab")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_arguments_beat_variables_which_beat_the_file_whose_pin_stays_with_its_url(
    path, monkeypatch
):
    config.save(Config("https://head:8088", "stored", "ab"))
    monkeypatch.setenv("CLUSTERMGR_TOKEN", "variable\n")

    assert config.load() == ("https://head:8088", "variable", "ab")
    monkeypatch.setenv("CLUSTERMGR_URL", "https://other/")
    assert config.load() == ("https://other", "variable", None)
    assert config.load("https://head:8088/", "given") == ("https://head:8088", "given", "ab")


def test_without_a_state_folder_the_file_is_among_the_users_settings(tmp_path, monkeypatch):
    monkeypatch.delenv("CLUSTERMGR_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    assert config.save(Config("http://a", "t")) == tmp_path / "clustermgr/client.toml"


def test_a_file_saved_on_windows_reads_the_same(path):
    path.write_bytes(b'\xef\xbb\xbfurl = "http://head:8088/"\r\ntoken = "t"\r\n')

    assert config.load() == ("http://head:8088", "t", None)


@pytest.mark.parametrize("content", [b"url = http://head", b"url = 8088", b"\xff\xfeu\0"])
def test_a_broken_file_is_named(path, content):
    path.write_bytes(content)

    with pytest.raises(BadInput, match=str(path)):
        config.load()


def test_a_jobs_own_token_comes_last_and_goes_to_no_other_cluster(path, monkeypatch):
    for name, value in {"URL": "https://head:8088", "TOKEN": "job", "PIN": "ab"}.items():
        monkeypatch.setenv(f"CLUSTERMGR_JOB_{name}", value)

    assert config.load() == ("https://head:8088", "job", "ab")
    assert config.load(token="given") == ("https://head:8088", "given", "ab")
    assert config.load("https://other:8088") == ("https://other:8088", "", None)
    config.save(Config("https://lab:8088", "stored"))
    assert config.load() == ("https://lab:8088", "stored", None)
