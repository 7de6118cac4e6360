"""The computation that every workflow tool distributes. computeSquareSums is its counterpart in Go."""

from collections import Counter

NUMBER_COUNT = 100_000
MODULUS = 7


def compute_partial_sums(part_index, part_count):
    """Returns the sums of the squares in one part of the range, by remainder."""
    sums = Counter()
    for number in range(NUMBER_COUNT * part_index // part_count, NUMBER_COUNT * (part_index + 1) // part_count):
        sums[str(number % MODULUS)] += number * number
    return dict(sums)


def format_total(partial_sums):
    total = sum(map(Counter, partial_sums), Counter())
    return ",".join(f"{remainder}={value}" for remainder, value in sorted(total.items()))
