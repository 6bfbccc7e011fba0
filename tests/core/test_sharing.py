from pathlib import Path

from clustermgr.core.sharing import Origin, Sharing, origin_of, this_machine

HOMES = "files:/home on /home"


def test_a_node_sees_its_own_disks_its_mounts_and_its_shared_paths():
    node = Sharing(machine="n1", mounts=(HOMES,), paths=("/data",))
    assert node.sees("/tmp/x", Origin("n1"))
    assert node.sees("/home/x", Origin("laptop", HOMES))
    assert node.sees("/data/x", Origin("laptop"))
    assert not node.sees("/database", Origin("laptop"))
    assert not node.sees("/home/x", Origin("laptop", "other:/home on /home"))


def test_a_local_folder_comes_from_this_machine():
    assert origin_of(Path("/proc")) == Origin(this_machine())
