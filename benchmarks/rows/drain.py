"""How fast a sweep of the shortest possible jobs gets through 8 slots."""

import time
from functools import partial

from benchmarks import peers
from benchmarks.figures import Figure, medians_in_turns, seconds
from clustermgr import JobDescription
from tests.live import Clusters
from tests.waiting import wait_until

SLOTS = ("--cpus=8", "--memory=16G")
NO_CGROUPS = {"CLUSTERMGR_NO_CGROUPS": "1"}
# An expired standby leaves only a gap among the ids.
ATTEMPTS = "SELECT (SELECT last_value FROM jobs_attempt_id_seq), count(*) FROM jobs_attempt"


def rate(cluster, jobs):
    return jobs / seconds(lambda: cluster.run("run", "--array", jobs, "--wait", "--", "/bin/true"))


def hyperqueue_rate(jobs):
    taken = peers.hyperqueue("drain", jobs)
    return jobs / taken if taken else 0


def measure(scale):
    jobs = int(10_000 * scale)
    with Clusters() as start:
        bare, usual = start(*SLOTS, env=NO_CGROUPS), start(*SLOTS)
        rates = partial(rate, bare), partial(rate, usual), hyperqueue_rate, peers.xargs_rate
        plain, confined, hyperqueue, xargs = medians_in_turns(lambda of: of(jobs), rates, turns=3)
        rates = partial(rate, usual), peers.xargs_rate
        tenth, xargs_tenth = medians_in_turns(lambda of: of(jobs // 10), rates, turns=7)
        ((made, ran),) = usual.query(ATTEMPTS)
        delay = second_users_delay(bare, jobs)

    work = f"Drain {jobs:,} /bin/true"
    yield Figure(f"{work}, no cgroups", plain, "/s", "HyperQueue", hyperqueue)
    yield Figure(f"{work}, with cgroups", confined, "/s", "HyperQueue", hyperqueue, at_least=2.5)
    yield Figure(f"{work}, with cgroups", confined, "/s", "xargs -P8", xargs)
    yield Figure(
        f"{work}, with cgroups", confined, "/s", "HTCondor", htcondor_rate(int(300 * scale))
    )
    yield Figure(f"{work}, with cgroups", confined, "/s", "Slurm", slurm_rate(int(150 * scale)))
    work = f"A tenth of that, {jobs // 10:,}"
    yield Figure(work, tenth, "/s", "xargs -P8", xargs_tenth, at_least=0.5)
    yield Figure("Standbys that expire unused", 100 * (made - ran) / made, "%")
    yield Figure("A second user's job during that flood", delay, "s", at_most=2)


def second_users_delay(cluster, jobs):
    """The slowest of five, each from submit to result."""
    from clustermgr import Client

    make = (
        "from clustermgr.accounts import tokens; "
        "print(tokens.issue(user=User.objects.create(username='second')).secret)"
    )
    token = cluster.run("manage", "shell", "-v0", "-c", make).stdout.strip()
    cluster.query(
        "INSERT INTO accounts_unixidentity (user_id, account) "
        "SELECT id, 'nobody' FROM auth_user WHERE username = 'second'"
    )
    flood = cluster.client().submit(true().queue(5 * jobs))
    wait_until(lambda: flood.counts["COMPLETED"] > jobs / 20)
    second, delays = Client(cluster.url, token), []
    for _ in range(5):
        time.sleep(0.5)
        delays.append(seconds(lambda: second.submit(true(initialdir="/")).wait(timeout=60)))
    assert flood.counts["IDLE"], "the flood ended too soon to show anything"
    flood.remove()
    return max(delays)


def true(**keys):
    return JobDescription(executable="/bin/true", should_transfer_files="NO", **keys)


def htcondor_rate(jobs):
    with peers.htcondor() as pool:
        submit = f"echo queue {jobs} | condor_submit executable=/bin/true log=drain.log"
        return pool and jobs / float(pool.shell(peers.timed(f"{submit}; condor_wait drain.log")))


def slurm_rate(jobs):
    submit = f"sbatch -o /dev/null --array=1-{jobs} --wrap /bin/true"
    taken = peers.slurm(peers.timed(f'{submit}; while [ "$(squeue -h)" ]; do sleep 0.1; done'))
    return taken and jobs / float(taken)
