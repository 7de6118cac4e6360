"""Usage: submitit_scenarios.py FUNCTION"""

import os
import pwd
import re
import socket
import sys
import threading

import submitit

from scenario import wait_until, write_report
from square_sums import NUMBER_COUNT, compute_partial_sums, format_total


def create_executor(**parameters):
    # AutoExecutor runs jobs on the local host unless it detects Slurm.
    executor = submitit.AutoExecutor(folder="submitit logs")
    executor.update_parameters(**{"timeout_min": 10, "mem_gb": 0.5} | parameters)
    return executor


def wait_for_final_state(job):
    wait_until(lambda: job.watcher.is_done(job.job_id, mode="force"))
    return job.state


def compute_in_array():
    def compute_element(index):
        array_index = submitit.JobEnvironment().array_task_id
        return compute_partial_sums(index, 3), array_index, pwd.getpwuid(os.getuid()).pw_name

    jobs = create_executor(slurm_array_parallelism=2).map_array(compute_element, range(3))
    partial_sums, array_indices, accounts = zip(*(job.result() for job in jobs))
    write_report(
        job_id=jobs[0].job_id.removesuffix("_0"),
        sums=format_total(partial_sums),
        states=[wait_for_final_state(job) for job in jobs],
        array_indices=list(array_indices),
        accounts=sorted(set(accounts)),
    )


def compute_on_two_nodes():
    def compute_rank():
        environment = submitit.JobEnvironment()
        return (
            compute_partial_sums(environment.global_rank, environment.num_tasks),
            socket.gethostname(),
            f"{environment.node}:{environment.local_rank}",
            environment.hostnames,
        )

    job = create_executor(nodes=2, tasks_per_node=2).submit(compute_rank)
    partial_sums, hosts, ranks, node_lists = zip(*job.results())
    write_report(
        job_id=job.job_id,
        sums=format_total(partial_sums),
        state=wait_for_final_state(job),
        hosts=sorted(set(hosts)),
        node_and_local_ranks=list(ranks),
        node_list=sorted(node_lists[0]),
    )


def raise_exception():
    job = create_executor().submit(divmod, 1, 0)
    write_report(
        job_id=job.job_id,
        state=wait_for_final_state(job),
        exception=type(job.exception()).__name__,
        stderr_has_traceback="ZeroDivisionError" in job.stderr(),
    )


def cancel_job():
    def block_forever():
        print("function started", flush=True)
        threading.Event().wait()

    job = create_executor().submit(block_forever)
    wait_until(lambda: "function started" in (job.stdout() or "") or job.done())
    job.cancel()
    write_report(job_id=job.job_id, state=wait_for_final_state(job), exception=type(job.exception()).__name__)


class ResumableComputation(submitit.helpers.Checkpointable):
    """Computes one half and blocks, so it finishes only if it is resumed from a checkpoint."""

    def __init__(self):
        self.partial_sums = []

    def __call__(self):
        restart_count = os.environ.get("SLURM_RESTART_COUNT", "0")
        part_index = len(self.partial_sums)
        self.partial_sums.append(compute_partial_sums(part_index, 2))
        print("attempt", restart_count, flush=True)
        if part_index == 0:
            threading.Event().wait()
        return self.partial_sums, part_index * NUMBER_COUNT // 2, restart_count


def report_resumed_job(job):
    # Frequent polling detects any state between the attempts that submitit would treat as final.
    state = wait_for_final_state(job)
    partial_sums, resumed_at, restart_count = job.results()[0]
    write_report(
        job_id=job.job_id.partition("_")[0],
        state=state,
        sums=format_total(partial_sums),
        resumed_at=resumed_at,
        restart_count=restart_count,
        stdout_attempts=re.findall(r"^attempt (\d+)$", job.stdout(), re.MULTILINE),
    )


def checkpoint_at_time_limit():
    report_resumed_job(create_executor(timeout_min=1, slurm_signal_delay_s=40).submit(ResumableComputation()))


def checkpoint_on_two_nodes():
    """Only rank 0 exits at the signal. Rank 1 ignores SIGTERM, so the requeue has to kill it."""
    executor = create_executor(nodes=2, timeout_min=1, slurm_signal_delay_s=40)
    report_resumed_job(executor.submit(ResumableComputation()))


def requeue_and_cancel_array_elements():
    jobs = create_executor().submit_array([ResumableComputation(), ResumableComputation()])
    wait_until(lambda: all("attempt 0" in (job.stdout() or "") or job.done() for job in jobs))
    jobs[1]._interrupt()  # submitit's hook for testing preemption.
    report_resumed_job(jobs[1])
    write_report(sibling_state_after_requeue=jobs[0].get_info()["State"])
    jobs[0].cancel()
    write_report(sibling_final_state=wait_for_final_state(jobs[0]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
