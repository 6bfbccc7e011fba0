"""One run: start the cluster, submit and break at once, let it finish, and judge."""

import os
import re
import statistics
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from random import Random

import psutil

from benchmarks import inside
from benchmarks.faults import commands, faults, trace, workload
from benchmarks.faults.lab import Lab
from benchmarks.faults.machines import PATIENCE_SECONDS
from tests.waiting import wait_until

TAKEOVER_TARGET_SECONDS = 10
BREACHES_SHOWN = 10
THREADS = 100
LONGEST_BACKLOG = 300
TRACEBACK = r"^( *)Traceback .*\n(?:\1 .*\n)+ *(.*)"  # a log indents those that it reports
UNSENT = "SELECT 1 FROM notifications_message WHERE state = 'waiting' AND problem !~ 'at most'"


class Watcher(threading.Thread):
    """Looks at the bookings all through the run, since at its end there are none."""

    LIVE = "SELECT id, standby FROM jobs_container WHERE ended_at IS NULL"
    UNHEALTHY = "SELECT name, health_report FROM nodes_node WHERE state = 'UNHEALTHY'"

    def __init__(self, lab):
        super().__init__(daemon=True)
        self.lab, self.done = lab, threading.Event()
        self.standbys, self.bookings, self.complaints = {}, {}, []

    def run(self):
        unhealthy = set()
        while not self.done.wait(0.4):
            before, unhealthy = unhealthy, set(self.lab.query(self.UNHEALTHY))
            self.complaints += ((time.time(), *each) for each in unhealthy - before)
            rows = self.lab.query(self.LIVE)
            self.standbys.update((pk, time.time()) for pk, standby in rows if standby)
            self.bookings[time.time()] = {pk for pk, standby in rows if not standby}


def run(part, keep_logs_in):
    """Print a report. Return the faults that struck, the number of jobs, and the breaches."""
    random, began = Random(part.seed), time.monotonic()
    plan = faults.draw(part.faults, random, from_release=part.from_release)
    upgraded = (n for n, fault in enumerate(plan, 1) if fault.kind is faults.UPGRADE_HEAD)
    batches = workload.batches(part.jobs, part.faults, random, new_from=next(upgraded, 0))
    with Lab(keep_logs_in, from_release=part.from_release, sabotaged=part.sabotaged) as lab:
        if lab.is_current:
            workload.prepare(lab)
        trace_file = lab.logs / "trace"
        trace_file.touch()
        os.mkfifo(lab.folder / "silence")
        watcher = Watcher(lab)
        watcher.start()
        breaches = {"every part recovers": list(_storm(lab, plan, batches))}
        breaches["the schedule is not stuck"] = list(_end_schedule(lab))
        _let_jobs_end(lab)
        _lasting(lambda: lab.query(UNSENT))
        watcher.done.set()
        watcher.join()
        breaches["ended jobs leave nothing"] = _lasting(lambda: list(left_by_jobs(lab)))
        breaches["no part logs a traceback"] = list(_tracebacks(lab))

        os.environ["CLUSTERMGR_HOME"] = str(lab.cluster.home)  # for its stored files
        inside.attach(lab.cluster)
        from benchmarks.faults import checks
        from benchmarks.faults.evidence import Evidence

        sent = (batch for fault, batch in zip(plan, batches, strict=True) if fault.began_at)
        orders = [order for batch in sent for order in batch]
        runs = trace.read(trace_file.read_text())
        seen = (watcher.bookings, watcher.complaints, lab.webhook.received, lab.clock.offsets)
        evidence = Evidence(orders, plan, runs, *seen, watcher.standbys)
        (lab.logs / "record").write_text("\n".join(evidence.lines()))
        for check in checks.CHECKS:
            breaches[check.__name__.replace("_", " ")] = list(check(evidence))
    breaches["down leaves no process"] = _lasting(lambda: list(map(_describe, _others())))

    _report(evidence, len(watcher.standbys), time.monotonic() - began)
    for promise, found in breaches.items():
        print(f"BROKEN ({len(found)}):" if found else "held:", promise)
        for breach in found[:BREACHES_SHOWN]:
            print(f"    {breach}")
    struck = Counter(fault.kind.name for fault in plan if fault.over_at)
    return (
        struck,
        len(evidence.jobs),
        {promise: found for promise, found in breaches.items() if found},
    )


def _storm(lab, plan, batches):
    """Each fault strikes as soon as its target is over the last, while its batch goes in."""
    latest, tasks = {}, {}
    with ThreadPoolExecutor(THREADS) as threads:
        for number, (fault, batch) in enumerate(zip(plan, batches, strict=True), 1):
            target = (fault.node, fault.kind.target)
            is_upgrade = fault.kind is faults.UPGRADE_HEAD  # which would outlast others' patience
            wait([task for each, task in latest.items() if each == target or is_upgrade])
            _let_jobs_catch_up(lab)
            if any(task.done() and task.exception() for task in tasks):
                break
            print(f"{time.strftime('%T')} {number}/{len(plan)} {fault}", flush=True)
            tasks[threads.submit(_submit, lab, batch)] = f"Batch {number}"
            for order in (order for order in batch if order.kind in workload.COMMANDS):
                tasks[threads.submit(commands.carry_out, order, lab)] = order.key
            latest[target] = threads.submit(fault.inflict, lab)
            tasks[latest[target]] = f"Fault {number}, {fault}"
            time.sleep(fault.delay_seconds + 0.5)
            if is_upgrade:  # the batches that follow need it
                wait([latest[target]])
    for task, name in tasks.items():
        if error := task.exception():
            traceback.print_exception(error)
            yield f"{name}: {error!r}"
    for program in (lab.up, lab.second_scheduler, *(m.agent for m in lab.machines.values())):
        if program.process.poll() is not None:
            yield f"The {program.log.stem} exited by itself"


def _submit(lab, batch):
    for order in batch:
        if order.kind in workload.MIX:
            order.submit(lab)


def _end_schedule(lab):
    overdue = "SELECT id FROM schedules_schedule WHERE next_at < now()"
    yield from (f"Schedule {pk} is overdue" for (pk,) in _lasting(lambda: lab.query(overdue)))
    for (pk,) in lab.query("SELECT id FROM schedules_schedule"):
        lab.post(f"schedules/{pk}/pause/")


def _let_jobs_catch_up(lab):
    """Or the faults would hold back most jobs until after the last one."""
    waiting = "SELECT 1 FROM jobs_jobcluster HAVING coalesce(sum(accepted_count), 0) > %s"
    with suppress(AssertionError):
        wait_until(lambda: not lab.query(waiting, LONGEST_BACKLOG), PATIENCE_SECONDS / 10)


def _let_jobs_end(lab):
    """Return when all have, or when none has for a long time."""
    live = "SELECT sum(submitted_count + accepted_count + running_count) FROM jobs_jobcluster"
    left = None
    with suppress(AssertionError):
        while left != 0:
            (left,) = lab.wait_for_row(
                f"SELECT * FROM ({live}) AS live WHERE sum <> %s", left or -1
            )


def _lasting(find):
    """What is still found after the cluster has had time to clear it away."""
    with suppress(AssertionError):
        wait_until(lambda: not find(), PATIENCE_SECONDS / 4)
    return find()


def _others():
    """Every process of the run's namespace but this one and its parent."""
    return [each for each in psutil.process_iter() if each.pid not in (1, os.getpid())]


def _describe(process):
    with suppress(psutil.Error):
        return f"Process {process.pid} is left: {' '.join(process.cmdline())}"
    return f"Process {process.pid} is left"


def left_by_jobs(lab):
    for process in _others():
        with suppress(psutil.Error):
            if "CLUSTERMGR_JOB_ID" in process.environ():
                yield _describe(process)
    for machine in lab.machines.values():
        yield from (f"{folder} is left" for folder in machine.scratch.path.glob("*/*"))


def _tracebacks(lab):
    for log in sorted(lab.logs.glob("*.log")):
        errors = re.findall(TRACEBACK, log.read_text(), re.MULTILINE)
        yield from (f"{log.name}, {count} times: {e}" for (_, e), count in Counter(errors).items())


def _report(evidence, standbys, seconds):
    inflicted = [fault for fault in evidence.faults if fault.over_at]
    print(
        f"\n{len(evidence.jobs):,} jobs, {len(inflicted)} faults, {len(evidence.runs):,} runs, "
        f"at least {standbys:,} standbys, {seconds:.0f} s\n"
    )
    print("| Fault | Times | Seconds until over: median | Longest |\n|---|---|---|---|")
    for kind in (*faults.KINDS, faults.UPGRADE_HEAD, faults.UPGRADE_AGENT):
        if taken := [each.over_at - each.began_at for each in inflicted if each.kind is kind]:
            median = statistics.median(taken)
            print(f"| {kind.name} | {len(taken)} | {median:.1f} | {max(taken):.1f} |")
    if takeovers := [fault.takeover_seconds for fault in inflicted if fault.takeover_seconds]:
        print(
            f"\nThe slowest of {len(takeovers)} take-overs took {max(takeovers):.1f} s "
            f"(target: {TAKEOVER_TARGET_SECONDS} s)."
        )
    causes = Counter(
        re.sub(r"node\d", "NODE", re.sub(r"/\S+|(?<=transferred).*", "", attempt.diagnostics))
        for attempts in evidence.attempts.values()
        for attempt in attempts[:-1]
    )
    print("\n| Recorded cause of another attempt | Times |\n|---|---|")
    for cause, count in causes.most_common():
        print(f"| {cause} | {count} |")
    print()
