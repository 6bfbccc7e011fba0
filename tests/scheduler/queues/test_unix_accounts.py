import pytest

from clustermgr.core.sharing import Sharing, this_machine
from scheduler.unix_accounts import warning_for

HEAD = {"sharing": Sharing(this_machine())}
UNKNOWN = "nobody-has-this"


@pytest.mark.parametrize(
    ("nodes", "account", "warning"),
    [
        ([HEAD], "daemon", None),
        ([HEAD], UNKNOWN, f"No node has the Unix account {UNKNOWN}."),
        ([HEAD, {}], UNKNOWN, f"The head has no Unix account {UNKNOWN}."),
        ([], UNKNOWN, f"The head has no Unix account {UNKNOWN}."),
        ([{"account": "ann"}], "daemon", "No node can run jobs as daemon: the agents run as ann."),
        ([{"account": "ann"}, {"account": UNKNOWN}], UNKNOWN, None),
        ([{"account": "ann", "shared_account": True}], UNKNOWN, None),
    ],
)
def test_an_account_that_no_node_can_use_gets_a_warning(pool, nodes, account, warning):
    for number, facts in enumerate(nodes):
        pool.add_node(f"n{number}", **facts)

    said = warning_for(account)

    assert said is None if warning is None else said.startswith(warning)
