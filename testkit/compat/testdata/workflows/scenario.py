"""Functions that the scenarios share. The Go test checks the reported values, and enforces the timeout."""

import time


def write_report(**values):
    for name, value in values.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        print("REPORT", name, text, flush=True)


def wait_until(condition):
    while not condition():
        time.sleep(0.5)
