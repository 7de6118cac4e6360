// Command wordcount is an example of a master: a map-reduce that counts the words of files.
//
//	heddle run --master --attempts 3 --keep-containers -- wordcount -work /shared/tmp -out counts.txt node1:/data/a.txt b.txt
//
// An input written as NODE:FILE is read on NODE if it has free capacity. The binary, the inputs and the work directory
// must be accessible on every node. The result equals the output of:
//
//	awk '{for (i = 1; i <= NF; i++) print $i}' FILE... | LC_ALL=C sort | uniq -c
//
// Each step writes its output files atomically, and those files are the only persistent state. A worker can therefore
// be preempted, and the master can crash, at any time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func main() {
	log.SetFlags(0)
	var layout jobLayout
	flag.StringVar(&layout.workDirectory, "work", "", "a `directory` for intermediate files, which all nodes share")
	flag.IntVar(&layout.reducerCount, "reducers", 4, "the number of reducers")
	outputPath := flag.String("out", "", "the `file` to write the counts to")
	mapper := flag.Int("map", -1, "run as the mapper with this `index` (used by the master)")
	reducer := flag.Int("reduce", -1, "run as the reducer with this `index` (used by the master)")
	flag.IntVar(&layout.mapperCount, "mappers", 0, "the number of mappers (used by the master)")
	flag.Parse()

	var err error
	switch {
	case *mapper >= 0:
		err = layout.mapFile(*mapper, flag.Arg(0))
	case *reducer >= 0:
		err = layout.reducePartition(*reducer)
	case layout.workDirectory == "" || *outputPath == "" || flag.NArg() == 0 || layout.reducerCount < 1:
		err = errors.New("usage: wordcount -work DIRECTORY -out FILE [-reducers N] [NODE:]FILE [[NODE:]FILE ...]")
	default:
		err = runMaster(context.Background(), layout, flag.Args(), *outputPath)
	}
	if err != nil {
		log.Fatal("wordcount: ", err)
	}
}

// runMaster maps and reduces inputs on workers, and writes the counts to outputPath.
func runMaster(ctx context.Context, layout jobLayout, inputs []string, outputPath string) error {
	master, err := client.OpenMaster()
	if err != nil {
		return err
	}
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	layout.workDirectory, layout.mapperCount = filepath.Join(layout.workDirectory, "wordcount-"+string(master.App())), len(inputs)
	if err := os.MkdirAll(layout.workDirectory, 0o700); err != nil {
		return err
	}
	newWork := func(key int, roleArgs ...string) client.Work {
		commonArgs := []string{
			executable, "-work", layout.workDirectory,
			"-reducers", strconv.Itoa(layout.reducerCount), "-mappers", strconv.Itoa(layout.mapperCount),
		}
		return client.Work{Key: int32(key), Command: append(commonArgs, roleArgs...), Retries: 1}
	}

	var mapWork, reduceWork []client.Work
	for i, input := range inputs {
		var preferredNodes []string
		if node, path, found := strings.Cut(input, ":"); found && !strings.Contains(node, "/") {
			preferredNodes, input = []string{node}, path
		}
		if !fileExists(layout.getMapOutputPath(i, layout.reducerCount-1)) {
			mapper := newWork(i, "-map", strconv.Itoa(i), "--", input)
			mapper.Near = preferredNodes
			mapWork = append(mapWork, mapper)
		}
	}
	for i := range layout.reducerCount {
		if !fileExists(layout.getReduceOutputPath(i)) {
			reduceWork = append(reduceWork, newWork(layout.mapperCount+i, "-reduce", strconv.Itoa(i)))
		}
	}

	fmt.Printf("attempt %s: %d of %d files remain to be mapped\n", os.Getenv("HEDDLE_TASK_ATTEMPT"), len(mapWork),
		layout.mapperCount)
	for _, step := range [][]client.Work{mapWork, reduceWork} {
		if _, err := master.Run(ctx, step); err != nil {
			return err
		}
	}
	if err := layout.mergeResults(outputPath); err != nil {
		return err
	}
	fmt.Println("wrote", outputPath)
	return os.RemoveAll(layout.workDirectory)
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
