"""Reads the unpacked corpus archive in an executor's working directory."""

from pathlib import Path


def read_words(part_index):
    return Path("corpus", "parts", f"{part_index}.txt").read_text().split()
