import os
import subprocess
import time

import submitit


def set_time_limit(minutes):
    job = f"JobId={os.environ['SLURM_JOB_ID']}"
    subprocess.run(["scontrol", "update", job, f"TimeLimit={minutes}"], check=True)


class Long:
    """Its first run lasts until the warning before its time limit."""

    def __call__(self, saved=None):
        if not saved:
            # A limit that was so short from the start could come before submitit listens.
            set_time_limit(minutes=2)
            time.sleep(300)
        return f"carried on from {saved}, restart {os.environ['SLURM_RESTART_COUNT']}"

    def checkpoint(self, saved=None):
        set_time_limit(minutes=5)
        return submitit.helpers.DelayedSubmission(self, "the first run")


executor = submitit.AutoExecutor("logs", cluster="slurm")
executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2, name="squares")
squares = executor.map_array(lambda number: number**2, [1, 2, 3])
failing = executor.submit(lambda: 1 / 0)
executor.update_parameters(slurm_signal_delay_s=119)
long = executor.submit(Long())

print([job.result() for job in squares], [job.job_id.partition("_")[2] for job in squares])
cause = "ZeroDivisionError" if "ZeroDivisionError" in str(failing.exception()) else "?"
while failing.get_info(mode="force")["State"] == "RUNNING":
    time.sleep(0.2)
print(failing.state, cause)
print(long.result())
