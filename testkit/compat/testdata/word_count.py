"""Counts the words in an archive passed with --archives, with a module passed with --py-files."""

import sys
from operator import add

from corpus_reader import read_words
from pyspark import SparkContext

part_count = int(sys.argv[1])
with SparkContext() as context:
    counts = context.range(part_count, numSlices=4).flatMap(read_words).map(lambda word: (word, 1)).reduceByKey(add)
    print("RESULT", ",".join(sorted(f"{word}={count}" for word, count in counts.collect())))
