"""Each machine is its mount table and its exports, as Linux and exportfs write them."""

import socket
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from clustermgr.core import mounts, sharing
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Origin, Sharing, origin_of, sharing_here, this_machine
from scheduler import registered_nodes
from scheduler.policies.config import DEFAULT_PARTITION

HOMES = "files:/home on /home"
ROOT = "25 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
AUTO_HOME = "40 25 0:41 / /lab rw,relatime shared:20 - autofs auto.lab rw,fd=7,pgrp=901,indirect"
AUTO_NET = "41 25 0:42 / /net rw,relatime - autofs -hosts rw,fd=13,pgrp=901,indirect"
SECOND_DISK = "30 25 8:17 / /lab/al/big rw,relatime shared:5 - xfs /dev/sdb1 rw"
BOUND = "50 40 8:1 /export/lab/al /lab/al rw,relatime shared:1 - ext4 /dev/sda1 rw"


def remote(source, point, kind="nfs4", address="10.0.0.1"):
    return (
        f"60 25 0:55 / {point} rw shared:31 - {kind} {source} rw,clientaddr=10.0.0.9,addr={address}"
    )


def export(path, more=""):
    return f"{path}\t10.0.0.0/24(rw,sync,wdelay,hide,{more or 'nocrossmnt'},secure,root_squash)"


HEAD = ("head.example.org", [], export("/lab"))
HEAD_WITH_AUTOFS = ("head", [AUTO_HOME, BOUND], export("/export/lab"))
NAS_HOME = remote("nas:/export/al", "/lab/al", address="10.0.0.7")


def node(*table):
    return ("n1", table, "")


# The submitter's machine, the node, the folder, and whether the node sees it.
LABS = {
    "not yet automounted": (("login", [AUTO_HOME, NAS_HOME], ""), node(AUTO_HOME), "/lab/al/x", 1),
    "a direct map": (("login", [remote("nas:/e", "/lab")], ""), node(AUTO_HOME), "/lab/al", 1),
    "/net": (
        ("login", [remote("nas:/e/d", "/net/nas/e/d")], ""),
        node(AUTO_NET),
        "/net/nas/e/d",
        1,
    ),
    "no automounter": (("login", [AUTO_HOME, NAS_HOME], ""), node(), "/lab/al/x", 0),
    "a laptop's own home": (("laptop", [], ""), node(AUTO_HOME), "/lab/al/x", 0),
    "a laptop's own mount": (
        ("laptop", [remote("al@far:/data", "/lab/al/data", "fuse.sshfs")], ""),
        node(AUTO_HOME),
        "/lab/al/data",
        0,
    ),
    "by name": (HEAD, node(remote("head:/lab", "/lab")), "/lab/al", 1),
    "by address": (HEAD, node(remote("10.0.0.1:/lab", "/lab")), "/lab/al", 1),
    "by alias, from a v4 root": (HEAD, node(remote("head-ib:/", "/lab")), "/lab/al", 1),
    "automounted from the head": (HEAD, node(AUTO_HOME), "/lab/al", 1),
    "bound on the head": (HEAD_WITH_AUTOFS, node(AUTO_HOME), "/lab/al/x", 1),
    "with a space": (
        ("head", [], export(r"/my\040lab")),
        node(remote(r"head:/my\040lab", r"/my\040lab")),
        "/my lab/al",
        1,
    ),
    "mounted elsewhere": (HEAD, node(remote("head:/lab", "/mnt/lab")), "/lab/al", 0),
    "from another server": (HEAD, node(remote("nas:/lab", "/lab", address="10.0.0.7")), "/lab", 0),
    "outside the export": (HEAD, node(remote("head:/lab", "/lab"), AUTO_NET), "/labour", 0),
    "a disk below the export": (
        ("head", [SECOND_DISK], export("/lab")),
        node(remote("head:/lab", "/lab")),
        "/lab/al/big/x",
        0,
    ),
    "that disk with crossmnt": (
        ("head", [SECOND_DISK], export("/lab", "crossmnt")),
        node(remote("head:/lab", "/lab")),
        "/lab/al/big/x",
        1,
    ),
    "on the head, from a node": (node(remote("head:/lab", "/lab")), HEAD, "/lab/al", 1),
    "on the head, by alias": (node(remote("head-ib:/", "/lab")), HEAD, "/lab/al", 1),
    "on the head, not its own": (node(remote("nas:/lab", "/lab")), HEAD, "/lab/al", 0),
}


@pytest.fixture
def become(tmp_path, monkeypatch):
    monkeypatch.setattr(mounts, "MOUNT_TABLE", tmp_path / "mountinfo")
    monkeypatch.setattr(mounts, "EXPORT_TABLE", tmp_path / "etab")
    monkeypatch.setattr(sharing, "own_addresses", lambda: [IPv4Address("10.0.0.1")])
    monkeypatch.setattr(socket, "gethostbyaddr", lambda address: ("head-ib.lab", [], [address]))

    def machine(name, table, exports):
        monkeypatch.setattr(socket, "gethostname", lambda: name)
        mounts.MOUNT_TABLE.write_text("\n".join([ROOT, *table]))
        mounts.EXPORT_TABLE.write_text(exports)
        sharing._own_names.cache_clear()

    yield machine
    sharing._own_names.cache_clear()


@pytest.mark.parametrize(("submitter", "node", "folder", "shared"), LABS.values(), ids=LABS)
def test_the_scheduler_and_the_database_agree_on_who_sees_a_folder(
    pool, become, submitter, node, folder, shared
):
    become(*submitter)
    origin = origin_of(Path(folder))
    become(*node)
    stated = sharing_here(())
    pool.add_node("n1", sharing=stated)

    assert stated.sees(folder, origin) == shared
    needs, partitions = Needs(folder=folder, origin=origin), frozenset([DEFAULT_PARTITION])
    assert registered_nodes.count_sharing(partitions, needs, Resources(1, 1, 0)) == (shared, 1)


def test_a_node_sees_its_own_disks_its_mounts_and_its_shared_paths():
    node = Sharing(machine="n1", mounts=(HOMES,), paths=("/data",))
    assert node.sees("/tmp/x", Origin("n1"))
    assert node.sees("/home/x", Origin("laptop", HOMES))
    assert node.sees("/data/x", Origin("laptop"))
    assert not node.sees("/database", Origin("laptop"))
    assert not node.sees("/home/x", Origin("laptop", "other:/home on /home"))


def test_a_head_that_exports_its_homes_is_known_from_what_the_first_release_states(become):
    old_agent = Sharing(machine="n1", mounts=("head:/lab on /lab",))
    assert old_agent.sees("/lab/al", Origin("head.example.org/0a1b2c3d"))
    assert not old_agent.sees("/lab/al", Origin("laptop/0a1b2c3d"))
    become(*HEAD)
    assert old_agent.sees("/lab/al", origin_of(Path("/lab/al")))


def test_an_exported_disk_is_still_local(become):
    become("head", [remote("nas:/data", "/data")], export("/lab"))
    assert sharing.network_mount(Path("/lab/state")) is None
    assert sharing.network_mount(Path("/data/state")) == "nas:/data on /data"


def test_a_local_folder_comes_from_this_machine():
    assert origin_of(Path("/proc")) == Origin(this_machine())
