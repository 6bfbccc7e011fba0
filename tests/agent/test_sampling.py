"""The figures of jobs whose load is known. They all run at once, so that the wait is paid once."""

import os
import sys
from collections import defaultdict

import pytest

from clustermgr.agent.local.sampler import BATCH_SECONDS, YOUNG_SECONDS, Sampler
from clustermgr.core.samples import GpuReading, Sample
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP, Machine
from tests.waiting import wait_until

# Each uses a known amount of CPU time, however busy the machine is, and then waits.
LOADS = {
    "threads": """
import hashlib, threading, time
def work():
    while time.thread_time() < 0.3:
        hashlib.sha256(bytes(100_000))
for _ in range(2):
    threading.Thread(target=work).start()
""",
    "ramp": """
import time
held = []
for _ in range(6):
    held.append(b"x" * (10 << 20))
    time.sleep(0.3)
""",
    "child": """
import os, time
if not os.fork():
    while time.process_time() < 0.4:
        pass
    os._exit(0)
os.wait()
""",
    "reader": """
import os
with open("large", "rb", buffering=0) as file:
    while file.read(1 << 20):
        pass
""",
}


@pytest.fixture(scope="module")
def measured():
    """By whether it has cgroups, and its load: the first sample, and the last report."""
    machines, jobs, samples = {kind: Machine(cgroups=kind) for kind in (True, False)}, {}, {}
    for kind, machine in machines.items():
        heard, folder = samples.setdefault(kind, defaultdict(list)), machine.new_folder()
        machine.executor._sampler.heard = lambda new, heard=heard: [
            heard[sample.container].append(sample) for sample in new
        ]
        with open(folder / "large", "wb") as file:
            file.write(bytes(60 << 20))
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for name, code in LOADS.items():
            command = [sys.executable, "-S", "-c", f"{code}import time; time.sleep(300)"]
            jobs[kind, name] = machine.run(command, folder=folder, launch={"gpus": [2]})
        jobs[kind, "short"] = machine.run(["true"], folder=folder)
    found = {}
    for (kind, name), job in jobs.items():
        heard = samples[kind][job.container]
        if name != "short":
            wait_until(lambda heard=heard: heard)
        found[kind, name] = (heard, job.stop().wait())
    for machine in machines.values():
        machine.close()
    return found


@pytest.mark.parametrize(("load", "cpu_seconds"), [("threads", 0.6), ("child", 0.4)])
def test_cpu_counts_every_thread_and_children_that_are_gone(
    measured, use_cgroups, load, cpu_seconds
):
    (sample, *_), _ = measured[use_cgroups, load]
    assert cpu_seconds - 0.1 <= sample.cpus * sample.seconds <= cpu_seconds + 0.3
    assert (sample.second, sample.gpus) == (sample.seconds, [GpuReading(2)])


def test_memory_is_the_peak(measured, use_cgroups):
    samples, report = measured[use_cgroups, "ramp"]
    assert 60 <= samples[0].memory_mib <= report.peak_memory_mib < 80


def test_a_file_that_was_read_is_not_memory(measured, use_cgroups):
    samples, report = measured[use_cgroups, "reader"]
    assert samples[0].memory_mib <= report.peak_memory_mib < 25


def test_a_short_job_has_no_samples(measured, use_cgroups):
    assert measured[use_cgroups, "short"][0] == []


def test_samples_go_in_batches_and_only_fresh_ones_get_gpu_readings():
    def sample(second):
        return Sample(1, YOUNG_SECONDS + second, 10, 1, 1, [GpuReading(3)])

    def read(container, index):
        return GpuReading(index, 90, 100 * container)

    sampler = Sampler()
    sampler.heard([sample(10), sample(100)])
    assert sampler.take(read, now=0) == []
    sampler.heard([sample(110)])
    gpus = [each.gpus for each in sampler.take(read, now=BATCH_SECONDS)]
    assert gpus == [[GpuReading(3)], [GpuReading(3, 90, 100)], [GpuReading(3, 90, 100)]]
    assert sampler.take(read, now=1000) == []


def test_a_scratch_folder_is_held_to_its_size(machine):
    fill = "mkdir -p a/b; seq 600 | (cd a; xargs touch); head -c {}M /dev/urandom > a/b/f"
    harmless = "ln a/b/f again; truncate -s 1G sparse; ln -s /usr usr"
    within = machine.run(f"{fill.format(3)}; {harmless}; echo ready; {SLEEP}", disk_mib=5)
    within.printed()
    over = machine.run(f"trap '' TERM; {fill.format(6)}; {SLEEP}", disk_mib=5, grace_seconds=300)
    assert over.wait().ending is Ending.OUT_OF_DISK
    assert over.report.message.endswith("MiB, and it asked for 5 MiB")
    assert within.stop().wait().ending is Ending.STOPPED
