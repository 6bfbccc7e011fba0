"""`Executor.map` of trivial calls, beside starting as many bare interpreters."""

import subprocess
import sys

from benchmarks.figures import Figure, seconds
from clustermgr import Executor
from tests.live import Clusters


def measure(scale):
    count = int(1000 * scale)
    bare = f"seq {count} | xargs -P8 -n1 {sys.executable} -c pass"
    baseline = count / seconds(lambda: subprocess.run(bare, shell=True, check=True))
    with Clusters() as start, Executor(start("--cpus=8", "--memory=16G").client()) as pool:

        def rate(function, **how):
            def run():
                assert list(pool.map(function, range(count), **how)) == list(range(count))

            return count / seconds(run)

        pool.submit(abs, 0).result()
        for work, measured in (
            ("a script's function", rate(lambda n: n)),
            ("an imported function", rate(abs)),
            ("a script's function, ten to a job", rate(lambda n: n, chunksize=10)),
        ):
            work = f"`Executor.map` of {count:,} calls: {work}"
            yield Figure(work, measured, "calls/s", "`xargs -P8`", baseline, at_least=0.5)
