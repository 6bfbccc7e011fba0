import pytest

from clustermgr.client.connection import Connection
from clustermgr.core.errors import Refused, Unreachable


@pytest.mark.parametrize(("waits", "kind"), [(False, Refused), (True, Unreachable)])
def test_a_person_is_told_of_a_full_disk_and_a_dags_runner_waits_it_out(waits, kind):
    connection = Connection("http://127.0.0.1")
    connection.waits_for_room = waits
    error = connection._error(507, b'{"error": {"message": "The disk is full."}}')
    assert (type(error), str(error)) == (kind, "The disk is full.")
