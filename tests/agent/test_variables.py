"""What a node sets for a job, against what the client believes that it sets."""

import pytest

from clustermgr.agent.environment import DEFAULT_PATH, environment
from clustermgr.core.job_variables import DEFAULTED, inherited, overridden
from clustermgr.core.messages import Launch
from clustermgr.core.resources import Resources


def launch(**fields):
    usual = {"container": 1, "name": "c", "cluster": 1, "index": 0, "attempt": 1, "group": 1}
    return Launch(**usual, booked=Resources(4), **fields)


SHAPES = [launch(), launch(gpus=[1]), launch(gpus=[0], peers=["a", "b"], port=20_000)]


@pytest.mark.parametrize("parent", SHAPES)
def test_a_job_passes_on_its_own_variables_and_none_of_ours(parent):
    own = {"PATH": "/bin", "NOTE": "x", "MKL_NUM_THREADS": "4"}
    in_job = environment(own, parent, "/scratch", scratch=True)
    exported = {"GOMAXPROCS": "2"}
    assert inherited(in_job | exported) == own | exported | {"PWD": "/scratch"}


def test_under_a_1_0_agent_no_thread_count_is_passed_on():
    in_job = environment({}, launch(), "/", scratch=False)
    del in_job[DEFAULTED]
    assert inherited(in_job) == {"PATH": DEFAULT_PATH, "PWD": "/"}


def test_what_a_shell_or_a_one_node_job_sets_itself_is_passed_on():
    own = {"PATH": "/bin", "PWD": "/", "RANK": "7", "OMP_NUM_THREADS": "4"}
    assert inherited(own) == inherited(environment(own, launch(), "/", scratch=False)) == own


@pytest.mark.parametrize("job", SHAPES)
def test_exactly_the_variables_that_a_node_replaces_are_warned_of(job):
    own = dict.fromkeys(environment({}, SHAPES[-1], "/", scratch=True).keys() - {"PWD"}, "mine")
    in_job = environment(own, job, "/", scratch=True)
    warnings = overridden(own, nodes=len(job.peers) or 1, gpus=bool(job.gpus))
    assert {text.split()[0] for text in warnings} == {n for n in own if in_job[n] != "mine"}
