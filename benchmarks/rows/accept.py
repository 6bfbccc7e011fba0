"""Taking in large submissions, and listing them."""

from benchmarks import peers
from benchmarks.figures import Figure, median_seconds, seconds
from tests.live import Clusters


def measure(scale):
    jobs = int(100_000 * scale)
    hyperqueue = peers.hyperqueue("accept", jobs)
    submit_file = "executable = /bin/true\narguments = $(x)\nhold = true\nqueue x from items\n"
    items = "".join(f"sample-{number}.csv\n" for number in range(jobs))
    with peers.htcondor() as pool:
        if pool:
            (pool.work / "items").write_text(items)
            (pool.work / "job.sub").write_text(submit_file)
        htcondor = pool and float(pool.shell(peers.timed("condor_submit job.sub")))

    with Clusters() as start:
        cluster = start("--no-agent")
        (start.folder / "items").write_text(items)
        (start.folder / "job.sub").write_text(submit_file)

        def array(count):
            return seconds(lambda: cluster.run("run", "--array", count, "--", "/bin/true"))

        empty = median_seconds(lambda: cluster.run("q"), 9)
        tenth, whole = array(jobs // 10), array(jobs)
        listed = seconds(lambda: cluster.run("submit", "job.sub"))
        tenfold = array(10 * jobs)
        full = median_seconds(lambda: cluster.run("q"), 9)

    yield Figure(f"Accept an array of {jobs:,}", whole, "s", "HyperQueue", hyperqueue, at_most=0.7)
    yield Figure(f"An array of {jobs // 10:,}", tenth, "s", f"{jobs:,}", whole)
    yield Figure(f"An array of {10 * jobs:,}", tenfold, "s", f"{jobs:,}", whole, at_most=12)
    yield Figure(
        f"Accept {jobs:,} from an item list", listed, "s", "HTCondor", htcondor, at_most=0.2
    )
    yield Figure(f"`q` with over {10 * jobs:,} waiting", full, "s", "none", empty, at_most=1.5)
