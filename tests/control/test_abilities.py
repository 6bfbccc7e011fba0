import msgspec
from msgspec.structs import replace

from clustermgr.core.abilities import TERMS, Ability
from clustermgr.core.specs import Change

WISHES = {"umask": 0o077, "limits": {"stack": -1}, "return_folders": True}


def launched(pool, agent):
    pool.scheduler.run_pass()
    return msgspec.json.encode(agent.sync()).decode()


def test_every_ability_has_terms():
    assert TERMS.keys() == set(Ability)


def test_a_wish_is_sent_only_to_a_node_that_knows_it(pool):
    old, new = pool.add_node("old", abilities=[]), pool.add_node("new")
    for node, knows in ((old, False), (new, True)):
        pool.submit(host=node.name, **WISHES)
        pool.submit(host=node.name, count=2, changes=[Change(first=1, last=1, fields=WISHES)])
        reply = launched(pool, node)
        assert len(node.launches) == 3
        assert [reply.count(f'"{name}"') for name in WISHES] == [2 * knows] * 3


def test_a_job_placed_just_before_its_agent_was_downgraded_waits_again(pool):
    node = pool.add_node()
    job = pool.submit_job("echo", "$$(Memory)", literal=True)
    pool.scheduler.run_pass()
    assert node.sync(facts=replace(node.facts, abilities=[])).launches == []
    job.refresh_from_db()
    assert (job.state, job.retries_used) == ("ACCEPTED", 0)
    assert "too old" in job.attempts.get().diagnostics
