package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// jobLayout contains the parameters that the master and its workers share.
type jobLayout struct {
	workDirectory             string
	mapperCount, reducerCount int
}

// wordCounts maps each word to its number of occurrences.
type wordCounts map[string]int64

func (layout jobLayout) getMapOutputPath(mapper, reducer int) string {
	return filepath.Join(layout.workDirectory, fmt.Sprintf("map-%d-%d", mapper, reducer))
}

func (layout jobLayout) getReduceOutputPath(reducer int) string {
	return filepath.Join(layout.workDirectory, fmt.Sprintf("reduce-%d", reducer))
}

// mapFile counts the words of input, and writes one partition for each reducer. The last partition's file marks
// completion.
func (layout jobLayout) mapFile(mapper int, input string) error {
	partitions := make([]wordCounts, layout.reducerCount)
	for i := range partitions {
		partitions[i] = wordCounts{}
	}
	err := forEachLine(input, func(line string) error {
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ' ' || r == '\t' }) {
			partitions[crc32.ChecksumIEEE([]byte(word))%uint32(layout.reducerCount)][word]++
		}
		return nil
	})
	for reducer := 0; reducer < layout.reducerCount && err == nil; reducer++ {
		err = partitions[reducer].writeFile(layout.getMapOutputPath(mapper, reducer))
	}
	return err
}

// reducePartition sums the partition with index reducer from every mapper.
func (layout jobLayout) reducePartition(reducer int) error {
	getInputPath := func(mapper int) string { return layout.getMapOutputPath(mapper, reducer) }
	return sumCountFiles(layout.getReduceOutputPath(reducer), layout.mapperCount, getInputPath)
}

// mergeResults merges the reducers' files into outputPath.
func (layout jobLayout) mergeResults(outputPath string) error {
	return sumCountFiles(outputPath, layout.reducerCount, layout.getReduceOutputPath)
}

func sumCountFiles(outputPath string, fileCount int, getInputPath func(int) string) error {
	total := wordCounts{}
	for i := range fileCount {
		err := forEachLine(getInputPath(i), func(line string) error {
			number, word, _ := strings.Cut(strings.TrimLeft(line, " "), " ")
			count, err := strconv.ParseInt(number, 10, 64)
			total[word] += count
			return err
		})
		if err != nil {
			return err
		}
	}
	return total.writeFile(outputPath)
}

func forEachLine(path string, visitLine func(string) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for reader := bufio.NewReader(file); ; {
		line, err := reader.ReadString('\n')
		if line != "" {
			if err := visitLine(strings.TrimSuffix(line, "\n")); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// writeFile atomically writes c to path in the format of `uniq -c`.
func (c wordCounts) writeFile(path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".wordcount-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	w := bufio.NewWriter(file)
	for _, word := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(w, "%7d %s\n", c[word], word)
	}
	if err := errors.Join(w.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
