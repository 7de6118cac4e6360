package slurm

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func parseTestRequest(t *testing.T, commandLine string) *request {
	t.Helper()
	settings, _, err := getSrunOptions().buildTable().ParseUntilOperand(strings.Fields(commandLine))
	testutil.RequireNoError(t, err)
	return testutil.Must(parseRequest(settings))
}

func TestSelectShape(t *testing.T) {
	node := client.Node{Capacity: client.Resources{CPU: 8, MemMiB: 8192, GPU: 4, Custom: map[string]int64{"fpga": 1}}}
	for commandLine, expected := range map[string]string{
		"":                                     "{1 1 cpu=1}",
		"-n 12 --mem-per-cpu 1G":               "{2 12 cpu=6 mem=6G}",
		"-n 12 -O":                             "{1 12 cpu=1}",
		"-N 2-4 -n 6 -c 4":                     "{3 6 cpu=8}",
		"-N 3 -n 2":                            "{2 2 cpu=1}",
		"-n 5 --ntasks-per-node 2 --mem 0":     "{3 5 cpu=2 mem=8G}",
		"-G 6 --cpus-per-gpu 2":                "{2 2 cpu=6 gpu=3}",
		"-n 2 --gpus-per-task 2":               "{1 2 cpu=2 gpu=4}",
		"--gres gpu:a100:2,fpga --mem-per-g 5": "{1 1 cpu=1 mem=10M gpu=2 fpga=1}",
		"--gres gpu --ntasks-per-gpu 3":        "{1 3 cpu=3 gpu=1}",
		"-n 33":                                "Requested node configuration is not available",
		"-N 2 -n 5 --ntasks-per-node 2":        "--ntasks=5 exceeds --ntasks-per-node=2 on 2 nodes",
		"-N 3 -w a,b":                          "--nodelist names 2 nodes, but --nodes is 3",
	} {
		r := parseTestRequest(t, commandLine)
		bounds, err := r.getNodeRange()
		var size shape
		if err == nil {
			size, err = r.selectShape(bounds, slices.Repeat([]client.Node{node}, 4))
		}
		if err != nil {
			testutil.AssertError(t, err, expected)
			continue
		}
		actual := fmt.Sprintf("{%d %d %s}", size.nodeCount, size.taskCount, size.nodeResources)
		testutil.AssertEqual(t, "shape of "+commandLine, actual, expected)
	}
}

func TestComputeStepLayout(t *testing.T) {
	capacities := []nodeCapacity{{cpuCount: 1}, {cpuCount: 4, gpuCount: 2}, {cpuCount: 4}}
	for commandLine, expected := range map[string]string{
		"":                       "a[0] b[1] c[2]",
		"-n 6":                   "a[0] b[1 2 3] c[4 5]",
		"-n 4 -m cyclic":         "a[0] b[1 3] c[2]",
		"-N 1 -n 3":              "b[0 1 2]",
		"-n 2 -c 3":              "b[0] c[1]",
		"-N 2 -w c -x b":         "a[0] c[1]",
		"-n 1 -w a,c":            "a[0]",
		"-n 2 --gpus-per-task 1": "b[0 1]",
		"-n 10":                  "",
		"-w a -c 2":              "",
	} {
		nodes := []string{"a", "b", "c"}
		demand := testutil.Must(parseTestRequest(t, commandLine).computeStepDemand(nodes, 0, 0))
		layout := mapSlice(demand.computeLayout(capacities), func(node stepNode) string {
			return fmt.Sprint(nodes[node.position], node.ranks)
		})
		testutil.AssertEqual(t, "layout of "+commandLine, strings.Join(layout, " "), expected)
	}
}

func listOptionSets() []optionSet {
	return []optionSet{
		getSbatchOptions(), getSrunOptions(), getSallocOptions(), getSqueueOptions(), getScancelOptions(),
		getSacctOptions(), getSinfoOptions(), getScontrolOptions(), getSacctmgrOptions(),
	}
}

func TestOptionNamesAreUnique(t *testing.T) {
	for _, options := range listOptionSets() {
		var names []string
		for _, option := range options.buildTable() {
			for _, name := range append(option.LongNames, strings.Trim(string(option.ShortName), "\x00")) {
				if name != "" && slices.Contains(names, name) {
					t.Errorf("option %q is defined twice", name)
				}
				names = append(names, name)
			}
		}
	}
}

func TestManualListsIgnoredAndRejectedJobOptions(t *testing.T) {
	manual := string(testutil.Must(os.ReadFile("../../../docs/from-slurm.md")))
	for _, options := range []optionSet{getSbatchOptions(), getSrunOptions(), getSallocOptions()} {
		for _, option := range getopt.DefineOption(options.ignored, options.rejected) {
			if !strings.Contains(manual, "`--"+option.LongNames[0]+"`") {
				t.Errorf("docs/from-slurm.md does not list --%s", option.LongNames[0])
			}
		}
	}
}
