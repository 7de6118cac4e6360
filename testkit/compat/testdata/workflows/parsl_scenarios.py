"""Usage: parsl_scenarios.py FUNCTION"""

import contextlib
import subprocess
import sys

import parsl
from parsl.addresses import address_by_interface
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

from scenario import wait_until, write_report
from square_sums import format_total


@parsl.python_app
def compute_part(part_index, part_count):
    """Returns only once every part has started, so each runs on its own worker."""
    import pathlib
    import socket

    from scenario import wait_until
    from square_sums import compute_partial_sums

    pathlib.Path(f"parsl-part-{part_index}").touch()
    wait_until(lambda: len(list(pathlib.Path().glob("parsl-part-*"))) == part_count)
    return compute_partial_sums(part_index, part_count), socket.gethostname()


@contextlib.contextmanager
def start_block(**provider_options):
    """Yields the executor and the ID of its only job."""
    provider = SlurmProvider(launcher=SrunLauncher(), cmd_timeout=60, **provider_options)
    executor = HighThroughputExecutor(provider=provider, address=address_by_interface("eth0"), max_workers_per_node=1)
    config = parsl.Config(
        executors=[executor], run_dir=f"parsl-{sys.argv[1]}", strategy="none", strategy_period=1, usage_tracking=0
    )
    with parsl.load(config):
        wait_until(lambda: provider.resources)
        (job_id,) = provider.resources
        write_report(job_id=job_id)
        yield executor, job_id


def get_status(executor, job_id):
    return executor.provider.status([job_id])[0]


def wait_for_final_state(executor, job_id):
    wait_until(lambda: get_status(executor, job_id).terminal)
    return get_status(executor, job_id).state.name


def compute_on_two_nodes():
    with start_block(nodes_per_block=2, worker_init='export PYTHONPATH="$PWD"') as (executor, job_id):
        futures = [compute_part(index, 2) for index in range(2)]
        partial_sums, hosts = zip(*(future.result() for future in futures))
        state = get_status(executor, job_id).state.name
        write_report(sums=format_total(partial_sums), hosts=sorted(hosts), state=state)


def cancel_job():
    with start_block() as (executor, job_id):
        wait_until(lambda: executor.connected_managers() or get_status(executor, job_id).terminal)
        subprocess.run(["scancel", job_id], check=True)
        write_report(state=wait_for_final_state(executor, job_id))


def fail_at_start():
    with start_block(worker_init="echo worker_init failed >&2; exit 3", exclusive=False) as (executor, job_id):
        future = compute_part(0, 1)
        write_report(state=wait_for_final_state(executor, job_id))
        error = future.exception()
        write_report(exception=type(error).__name__, exception_has_stderr="worker_init failed" in str(error))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
