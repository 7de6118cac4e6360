package slurm

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

// These are values of client.Node.State.
const (
	nodeReady    = "ready"
	nodeDraining = "draining"
	nodeLost     = "lost"
)

// nodeState is a Slurm node state, as sinfo prints it in its long and compact forms, and as scontrol does.
type nodeState struct{ name, code, flags string }

func convertNodeState(node *client.Node) nodeState {
	switch reservation := findActiveReservation(node); {
	case node.State == nodeLost:
		return nodeState{"down*", "down*", "DOWN+NOT_RESPONDING"}
	case node.State != nodeReady && node.Containers > 0:
		return nodeState{nodeDraining, "drng", "MIXED+DRAIN"}
	case node.State != nodeReady:
		return nodeState{"drained", "drain", "IDLE+DRAIN"}
	case node.Containers == 0 && reservation != nil && reservation.For == "":
		return nodeState{"maint", "maint", "IDLE+MAINTENANCE+RESERVED"}
	case node.Containers == 0 && reservation != nil:
		return nodeState{"reserved", "resv", "IDLE+RESERVED"}
	case node.Containers == 0:
		return nodeState{"idle", "idle", "IDLE"}
	case node.Used.CPU >= node.Capacity.CPU:
		return nodeState{"allocated", "alloc", "ALLOCATED"}
	}
	return nodeState{"mixed", "mix", "MIXED"}
}

func (s nodeState) matchesName(name string) bool {
	return name == "all" || name == s.code || strings.HasPrefix(s.name, name)
}

// nodeGroup is one row of sinfo.
type nodeGroup struct {
	partition string
	nodes     []*client.Node
}

// aggregateLetters are the fields that summarize the nodes of a group, instead of being equal for all of them.
const aggregateLetters = "ACDFN"

func (g *nodeGroup) buildKey(columns []table.Column[*nodeGroup]) string {
	var key strings.Builder
	for _, column := range columns {
		if strings.IndexByte(aggregateLetters, column.Field.Letter) < 0 {
			key.WriteString(column.Field.Format(g) + "\x00")
		}
	}
	return key.String()
}

func (g *nodeGroup) formatNodes() string {
	return hostlist.CompressHosts(mapSlice(g.nodes, func(node *client.Node) string { return node.Name }))
}

// stateCounts counts nodes or CPUs.
type stateCounts struct{ allocatedCount, idleCount, unavailable int }

func (c stateCounts) getTotal() int { return c.allocatedCount + c.idleCount + c.unavailable }

func (c stateCounts) String() string {
	return fmt.Sprintf("%d/%d/%d/%d", c.allocatedCount, c.idleCount, c.unavailable, c.getTotal())
}

func (g *nodeGroup) countByState() (nodes, cpus stateCounts) {
	for _, node := range g.nodes {
		usedCPUs := min(countCPUs(node.Used), int(node.Capacity.CPU))
		cpus.allocatedCount += usedCPUs
		if node.State == nodeReady {
			cpus.idleCount += int(node.Capacity.CPU) - usedCPUs
		} else {
			cpus.unavailable += int(node.Capacity.CPU) - usedCPUs
		}
		switch {
		case node.Containers > 0:
			nodes.allocatedCount++
		case node.State == nodeReady:
			nodes.idleCount++
		default:
			nodes.unavailable++
		}
	}
	return nodes, cpus
}

func getNodeAddress(node *client.Node) string { return cmp.Or(node.Hostname, node.Name) }

func getNodeReason(node *client.Node) string {
	if node.State == nodeReady {
		return "none"
	}
	return cmp.Or(node.DrainReason, node.Reason, node.State)
}

func listSinfoFields() []table.Field[*nodeGroup] {
	newField, newConstant := table.NewField[*nodeGroup], newConstantFormat[*nodeGroup]
	newNodeField := func(letter byte, names, title string, format func(*client.Node) any) table.Field[*nodeGroup] {
		return newField(letter, names, title, func(g *nodeGroup) string {
			if len(g.nodes) == 0 {
				return "n/a"
			}
			return fmt.Sprint(format(g.nodes[0]))
		})
	}
	getCPUCount := func(n *client.Node) any { return int(n.Capacity.CPU) }
	getFeatures := func(n *client.Node) any { return replaceEmptyWithNull(formatFeatures(n)) }
	return []table.Field[*nodeGroup]{
		newField('P', "Partition", "PARTITION", func(g *nodeGroup) string {
			return g.partition + map[bool]string{true: "*"}[g.partition == defaultPartition]
		}),
		newField('R', "PartitionName", "PARTITION", func(g *nodeGroup) string { return g.partition }),
		newField('N', "NodeList", "NODELIST", (*nodeGroup).formatNodes),
		newField('D', "Nodes", "NODES", func(g *nodeGroup) string { return strconv.Itoa(len(g.nodes)) }),
		newField('A', "NodeAI", "NODES(A/I)", func(g *nodeGroup) string {
			nodes, _ := g.countByState()
			return fmt.Sprintf("%d/%d", nodes.allocatedCount, nodes.idleCount)
		}),
		newField('F', "NodeAIOT", "NODES(A/I/O/T)", func(g *nodeGroup) string {
			nodes, _ := g.countByState()
			return nodes.String()
		}),
		newField('C', "CPUsState", "CPUS(A/I/O/T)", func(g *nodeGroup) string {
			_, cpus := g.countByState()
			return cpus.String()
		}),
		newNodeField('T', "StateLong", "STATE", func(n *client.Node) any { return convertNodeState(n).name }),
		newNodeField('t', "StateCompact", "STATE", func(n *client.Node) any { return convertNodeState(n).code }),
		newNodeField('E', "Reason", "REASON", func(n *client.Node) any { return getNodeReason(n) }),
		newNodeField('n', "NodeHost", "HOSTNAMES", func(n *client.Node) any { return n.Name }),
		newNodeField('o', "NodeAddr", "NODE_ADDR", func(n *client.Node) any { return getNodeAddress(n) }),
		newNodeField('c', "CPUs", "CPUS", getCPUCount), newNodeField('X', "Sockets", "SOCKETS", getCPUCount),
		newNodeField('z', "SocketCoreThread", "S:C:T", func(n *client.Node) any {
			return fmt.Sprint(getCPUCount(n), ":1:1")
		}),
		newNodeField('m', "Memory", "MEMORY", func(n *client.Node) any { return n.Capacity.MemMiB }),
		newNodeField(0, "AllocMem", "ALLOCMEM", func(n *client.Node) any { return n.Used.MemMiB }),
		newNodeField('e', "FreeMem", "FREE_MEM", func(n *client.Node) any { return n.Capacity.MemMiB - n.Used.MemMiB }),
		newNodeField('G', "Gres", "GRES", func(n *client.Node) any {
			return replaceEmptyWithNull(formatGRES(n.Capacity, ""))
		}),
		newNodeField(0, "GresUsed", "GRES_USED", func(n *client.Node) any {
			return replaceEmptyWithNull(formatGRES(n.Used, ""))
		}),
		newNodeField('f', "Features", "AVAIL_FEATURES", getFeatures),
		newNodeField('b', "features_act", "ACTIVE_FEATURES", getFeatures),
		newField('a', "Available", "AVAIL", newConstant("up")),
		newField('l', "Time", "TIMELIMIT", newConstant("infinite")),
		newField('L', "DefaultTime", "DEFAULTTIME", newConstant("n/a")),
		newField('s', "Size", "JOB_SIZE", newConstant("1-infinite")),
		newField('r', "Root", "ROOT", newConstant("no")),
		newField('h', "OverSubscribe", "OVERSUBSCRIBE", newConstant("NO")),
		newField('g', "Groups", "GROUPS", newConstant("all")),
		newField('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", newConstant("UNLIMITED")),
		newField('Y', "Cores", "CORES", newConstant("1")),
		newField('Z', "Threads", "THREADS", newConstant("1")),
		newField('d', "Disk", "TMP_DISK", newConstant("0")),
		newField('w', "Weight", "WEIGHT", newConstant("1")),
		newField('O', "CPUsLoad", "CPU_LOAD", newConstant("N/A")),
		newField('u', "User", "USER", newConstant("Unknown")),
		newField('H', "TimeStamp", "TIMESTAMP", newConstant("Unknown")),
		newField('v', "Version", "VERSION", newConstant(slurmVersion)),
		newField('V', "Cluster", "CLUSTER", newConstant(clusterName)),
	}
}
