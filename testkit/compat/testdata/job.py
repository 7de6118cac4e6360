"""Sums squares by residue class through a shuffle. It takes no arguments and no other files."""

from operator import add

from pyspark import SparkContext

with SparkContext() as context:
    sums = context.range(100_000, numSlices=4).map(lambda number: (number % 7, number * number)).reduceByKey(add)
    print("RESULT", ",".join(sorted(f"{residue}={total}" for residue, total in sums.collect())))
