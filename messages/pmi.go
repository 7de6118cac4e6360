package messages

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PMIGroupID identifies a PMIGroup within its job.
type PMIGroupID string

const stepGroupPrefix = "step-"

// GetPMIGroupID returns the id of the group that the step's ranks form.
func (id StepID) GetPMIGroupID() PMIGroupID {
	return PMIGroupID(stepGroupPrefix + strconv.FormatUint(uint64(id), 10))
}

// GetStepID is the inverse of StepID.GetPMIGroupID. It returns zero for a gang's group.
func (id PMIGroupID) GetStepID() StepID {
	stepText, isStep := strings.CutPrefix(string(id), stepGroupPrefix)
	number, err := strconv.ParseUint(stepText, 10, 32)
	if !isStep || err != nil {
		return 0
	}
	return StepID(number)
}

// IsStep reports whether the group consists of a step's ranks.
func (id PMIGroupID) IsStep() bool { return id.GetStepID() != 0 }

// Rank is the index of a process in its PMIGroup.
type Rank int32

// BarrierNumber numbers the barriers of a PMIGroup from 1.
type BarrierNumber uint64

// The limits of PMI.
const (
	// MaxPMIKeyBytes and MaxPMIValueBytes are MPICH's limits, which include a terminating NUL.
	MaxPMIKeyBytes   = 64
	MaxPMIValueBytes = 1024
	// MaxPMIBarrierBytes bounds the entries that all ranks put between two barriers.
	MaxPMIBarrierBytes = 4 << 20
	// MaxPMIRanks bounds PMIGroup.RankCount.
	MaxPMIRanks = 1 << 20
	// maxMappingBytes reserves space for the remainder of a response in the 1024 bytes that MPICH reads.
	maxMappingBytes = 960
)

// NewPMIGroup returns the group in which rank i runs on nodes[i].
func NewPMIGroup(id PMIGroupID, nodes []NodeName) *PMIGroup {
	return &PMIGroup{ID: id, RankCount: int32(len(nodes)), ProcessMapping: formatProcessMapping(nodes)}
}

// formatProcessMapping returns MPICH's description of the ranks that share a node. It returns "" if that exceeds
// maxMappingBytes, in which case MPICH compares host names instead.
func formatProcessMapping(nodes []NodeName) string {
	nodeIndexes := map[NodeName]int{}
	rankNodes := make([]int, len(nodes))
	for rank, node := range nodes {
		if _, isKnown := nodeIndexes[node]; !isKnown {
			nodeIndexes[node] = len(nodeIndexes)
		}
		rankNodes[rank] = nodeIndexes[node]
	}
	// MPICH repeats the mapping until every rank has a node, so one round describes a round-robin placement.
	if period := len(nodeIndexes); slices.Equal(rankNodes[period:], rankNodes[:len(rankNodes)-period]) && period > 1 {
		rankNodes = rankNodes[:period]
	}
	var mapping strings.Builder
	mapping.WriteString("(vector")
	for _, block := range buildMappingBlocks(rankNodes) {
		fmt.Fprintf(&mapping, ",(%d,%d,%d)", block.firstNode, block.nodeCount, block.ranksPerNode)
	}
	mapping.WriteString(")")
	if mapping.Len() > maxMappingBytes {
		return ""
	}
	return mapping.String()
}

// mappingBlock assigns ranksPerNode consecutive ranks to each of nodeCount consecutive nodes.
type mappingBlock struct{ firstNode, nodeCount, ranksPerNode int }

// buildMappingBlocks run-length encodes rankNodes, the node index of each rank.
func buildMappingBlocks(rankNodes []int) []mappingBlock {
	var blocks []mappingBlock
	for len(rankNodes) > 0 {
		node, rankCount := rankNodes[0], 1
		for rankCount < len(rankNodes) && rankNodes[rankCount] == node {
			rankCount++
		}
		rankNodes = rankNodes[rankCount:]
		if len(blocks) > 0 {
			lastBlock := &blocks[len(blocks)-1]
			if lastBlock.ranksPerNode == rankCount && lastBlock.firstNode+lastBlock.nodeCount == node {
				lastBlock.nodeCount++
				continue
			}
		}
		blocks = append(blocks, mappingBlock{firstNode: node, nodeCount: 1, ranksPerNode: rankCount})
	}
	return blocks
}

// CountPMIBytes returns the size of entries that counts toward MaxPMIBarrierBytes.
func CountPMIBytes(entries ...PMIEntry) (byteCount int) {
	const entryOverheadBytes = 32
	for _, entry := range entries {
		byteCount += entryOverheadBytes + len(entry.Key) + len(entry.Value)
	}
	return byteCount
}

// GetContainerID implements ContainerRequest.
func (m *PMIBarrierResult) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *PMIBarrierResult) NewEmptyResponse() Message { return &Done{} }

// GetContainerID implements ContainerRequest.
func (m *PMIProbe) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *PMIProbe) NewEmptyResponse() Message { return &Done{} }
