package slurm

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/messages"
)

// request contains the parsed options of a job or a step. A zero count means that its option is not set.
type request struct {
	settings getopt.Settings

	nodeRange                            nodeRange
	taskCount, tasksPerNode, tasksPerGPU int
	cpusPerTask, cpusPerGPU, minCPUs     int
	requiredNodes, excludedNodes         []string
	isCyclic                             bool

	// memoryOption is the name of the option that specifies memory, or empty.
	memoryOption string
	memory       messages.MiB

	gpusPerJob, gpusPerNode, gpusPerTask int
	customResources                      map[string]int64
	// gpuType is a feature that the nodes must have.
	gpuType string

	timeLimit    time.Duration
	beginTime    time.Time
	priority     int32
	dependencies syntax.Dependencies
	array        syntax.Array
	signal       syntax.WarningSignal
	isAppendMode bool
	// immediateTimeout is zero if the wait for resources is not limited.
	immediateTimeout time.Duration

	image  string
	mounts []client.Mount
}

type nodeRange struct{ minimum, maximum int }

func parseRequest(settings getopt.Settings) (*request, error) {
	reader := &valueReader{Settings: settings}
	r := &request{
		settings:      settings,
		nodeRange:     readValue(reader, "nodes", parseNodeRange),
		taskCount:     readValue(reader, "ntasks", parsePositiveCount),
		tasksPerNode:  readValue(reader, "ntasks-per-node", parsePositiveCount),
		tasksPerGPU:   readValue(reader, "ntasks-per-gpu", parsePositiveCount),
		cpusPerTask:   readValue(reader, "cpus-per-task", parsePositiveCount),
		cpusPerGPU:    readValue(reader, "cpus-per-gpu", parsePositiveCount),
		minCPUs:       readValue(reader, "mincpus", parseCount),
		excludedNodes: readValue(reader, "exclude", readHostList),
		isCyclic:      readValue(reader, "distribution", parseDistribution),
		timeLimit:     readValue(reader, "time", syntax.ParseTimeLimit),
		beginTime:     readValue(reader, "begin", parseFutureTime),
		priority:      readValue(reader, "priority", parsePriority) - readValue(reader, "nice", parseNice),
		dependencies:  readValue(reader, "dependency", syntax.ParseDependencies),
		array:         readValue(reader, "array", syntax.ParseArray),
		signal:        readValue(reader, "signal", syntax.ParseWarningSignal),
		isAppendMode:  readValue(reader, "open-mode", newChoiceParser("append", "truncate")) == "append",
	}
	r.image = readValue(reader, "container-image", parseContainerImage)
	r.mounts = readValue(reader, "container-mounts", parseContainerMounts)
	r.requiredNodes = slices.Concat(
		readValue(reader, "nodelist", readHostList), readValue(reader, "nodefile", readHostFile))
	if setting, isSet := settings.FindLast(listMemoryOptions()...); isSet {
		r.memoryOption = setting.Name
		r.memory = readValue(reader, setting.Name, syntax.ParseMemory)
	}
	r.gpusPerJob = readValue(reader, "gpus", r.parseGPUCount)
	r.gpusPerTask = readValue(reader, "gpus-per-task", r.parseGPUCount)
	r.gpusPerNode = max(readValue(reader, "gpus-per-node", r.parseGPUCount), readValue(reader, "gres", r.parseGRES))
	r.immediateTimeout = readValue(reader, "immediate", parseImmediateTimeout)
	readValue(reader, "kill-on-invalid-dep", newChoiceParser("yes"))
	readValue(reader, "exclusive", newChoiceParser("", "exclusive", "user", "mcs", "1"))
	return r, reader.err
}

func parseNodeRange(rangeText string) (nodeRange, error) {
	minimumText, maximumText, isRange := strings.Cut(rangeText, "-")
	if !isRange {
		maximumText = minimumText
	}
	minimum, minimumErr := parsePositiveCount(minimumText)
	maximum, maximumErr := parsePositiveCount(maximumText)
	if minimumErr != nil || maximumErr != nil || minimum > maximum {
		return nodeRange{}, fmt.Errorf("%.100q is not a positive count or an ascending range", rangeText)
	}
	return nodeRange{minimum, maximum}, nil
}

// readHostList expands a host list. A value with a slash is the path of a file that contains one.
func readHostList(listText string) ([]string, error) {
	if strings.Contains(listText, "/") {
		return readHostFile(listText)
	}
	return expandDistinctHosts(listText)
}

func readHostFile(path string) ([]string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return expandDistinctHosts(string(content))
}

func expandDistinctHosts(expression string) ([]string, error) {
	hosts, err := hostlist.ExpandHosts(expression)
	slices.Sort(hosts)
	return slices.Compact(hosts), err
}

// parseDistribution reports whether tasks are distributed cyclically over nodes. The levels after a colon are hints.
func parseDistribution(distributionText string) (isCyclic bool, err error) {
	nodeLevel, _, _ := strings.Cut(strings.ReplaceAll(distributionText, ",", ":"), ":")
	method, err := newChoiceParser("block", "cyclic", "*", "pack", "nopack")(nodeLevel)
	return method == "cyclic", err
}

func parseFutureTime(timeText string) (time.Time, error) {
	return syntax.ParseTime(timeText, time.Now(), syntax.Future)
}

func parsePriority(priorityText string) (int32, error) {
	priority, err := strconv.ParseInt(priorityText, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.100q is not an integer between %d and %d", priorityText, math.MinInt32/2, math.MaxInt32/2)
	}
	return int32(priority), nil
}

func parseNice(niceText string) (int32, error) {
	const defaultNice = 100
	if niceText == "" {
		return defaultNice, nil
	}
	return parsePriority(niceText)
}

// parseGPUCount parses [TYPE:]COUNT, and records the type.
func (r *request) parseGPUCount(gpuText string) (int, error) {
	gpuType, countText, hasType := strings.Cut(gpuText, ":")
	if !hasType {
		return parseCount(gpuText)
	}
	r.gpuType = gpuType
	return parseCount(countText)
}

// parseGRES parses NAME[:TYPE][:COUNT],... and returns the number of GPUs. It records the other resources.
func (r *request) parseGRES(gresText string) (gpuCount int, err error) {
	if gresText == "" || strings.EqualFold(gresText, "none") {
		return 0, nil
	}
	r.customResources = map[string]int64{}
	for resource := range strings.SplitSeq(gresText, ",") {
		name, amount, _ := strings.Cut(strings.TrimPrefix(resource, "gres:"), ":")
		if _, err := parseCount(amount); err != nil && !strings.Contains(amount, ":") {
			amount = strings.TrimPrefix(amount+":1", ":")
		}
		if name != "gpu" {
			count, err := parseCount(amount)
			if err != nil {
				return 0, fmt.Errorf("resource %.100q: expected NAME[:COUNT]; only gpu may have a type", resource)
			}
			r.customResources[name] = int64(count)
			continue
		}
		if gpuCount > 0 {
			return 0, errors.New("more than one type of GPU is not supported")
		}
		gpuCount, err = r.parseGPUCount(amount)
		if err != nil {
			return 0, err
		}
	}
	return gpuCount, nil
}
