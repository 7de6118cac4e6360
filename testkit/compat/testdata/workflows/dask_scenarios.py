"""Usage: dask_scenarios.py FUNCTION"""

import socket
import subprocess
import sys
from pathlib import Path

from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMRunner
from distributed import Client

from scenario import wait_until, write_report
from square_sums import compute_partial_sums, format_total


def start_cluster(job_count, **options):
    """Returns once the jobs are submitted. A job has two of a node's three cores, so no two share a node."""
    cluster = SLURMCluster(cores=2, processes=1, memory="1GB", interface="eth0", log_directory="dask-logs", **options)
    cluster.scale(jobs=job_count)
    wait_until(lambda: len(list_job_ids(cluster)) == job_count)
    return cluster


def list_job_ids(cluster):
    return [job.job_id for job in list(cluster.workers.values()) if job.job_id]


def compute_and_cancel():
    with start_cluster(2) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        futures = [
            client.submit(compute_partial_sums, index, 2, workers=[address], allow_other_workers=True)
            for index, address in enumerate(client.nthreads())
        ]
        write_report(sums=format_total(client.gather(futures)), hosts=sorted(client.run(socket.gethostname).values()))

        job_id = list_job_ids(cluster)[0]
        subprocess.run(["scancel", job_id], check=True)
        wait_until(lambda: len(client.nthreads()) == 1)
        write_report(cancelled_job_id=job_id, sums_after_cancellation=format_total(client.gather(futures)))


def compute_in_step():
    """Runs under srun. Only the rank that becomes the client enters the block."""
    options = {"interface": "eth0"}
    with SLURMRunner(scheduler_options=dict(options), worker_options=options) as runner, Client(runner) as client:
        client.wait_for_workers(runner.n_workers)
        write_report(sums=format_total(client.gather(client.map(compute_partial_sums, range(4), part_count=4))))


def cancel_pending_job():
    """The job has no worker that could exit, so only dask's scancel can end it."""
    with start_cluster(1, job_extra_directives=["--hold"]) as cluster:
        write_report(job_id=list_job_ids(cluster)[0])


def fail_at_start():
    with start_cluster(1, job_script_prologue=["echo prologue failed >&2", "exit 3"]) as cluster:
        (job_id,) = list_job_ids(cluster)
        wait_until(lambda: not subprocess.check_output(["squeue", "--noheader", "--jobs", job_id]))
        try:
            cluster.wait_for_workers(1, timeout=1)
        except TimeoutError as error:
            write_report(exception=type(error).__name__)
        write_report(job_id=job_id, stderr=Path(f"dask-logs/dask-worker-{job_id}.err").read_text().strip())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
