package rpc

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
)

// nodeDirectoryTTL bounds how often masters make the planner list all nodes.
const nodeDirectoryTTL = 10 * time.Second

// nodeDirectory is an immutable index from YARN's names of hosts and racks to Heddle's.
type nodeDirectory struct {
	creationTime time.Time
	// nodesByLocation maps a host name in lower case, or a rack's path, to its nodes. Agents may share a host.
	nodesByLocation map[string][]messages.NodeName
	racksByPath     map[string]messages.Rack
	liveCount       int32
}

// nodeDirectoryCache holds the most recent nodeDirectory.
type nodeDirectoryCache struct {
	mu        sync.Mutex
	directory *nodeDirectory
}

func (s *service) getNodeDirectory(ctx context.Context) (*nodeDirectory, error) {
	cache := &s.nodeDirectoryCache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.directory == nil || time.Since(cache.directory.creationTime) > nodeDirectoryTTL {
		nodes, err := s.ListNodes(ctx, "")
		if err != nil {
			return nil, err
		}
		cache.directory = newNodeDirectory(nodes)
	}
	return cache.directory, nil
}

func newNodeDirectory(nodes []messages.NodeView) *nodeDirectory {
	d := &nodeDirectory{
		creationTime: time.Now(), nodesByLocation: map[string][]messages.NodeName{}, racksByPath: map[string]messages.Rack{},
	}
	for i := range nodes {
		info := &nodes[i].Info
		host, rackPath := strings.ToLower(buildNodeID(info).GetHost()), model.FormatRack(info.Rack)
		d.nodesByLocation[host] = append(d.nodesByLocation[host], info.Name)
		d.nodesByLocation[rackPath] = append(d.nodesByLocation[rackPath], info.Name)
		d.racksByPath[rackPath] = info.Rack
		if nodes[i].State != messages.NodeLost {
			d.liveCount++
		}
	}
	return d
}

func isRackPath(location string) bool { return strings.HasPrefix(location, "/") }

// findNodes returns the nodes of a host or a rack. An unknown host denotes the node of that name, which may join later.
func (d *nodeDirectory) findNodes(location string) []messages.NodeName {
	if isRackPath(location) {
		return d.nodesByLocation[location]
	}
	nodes := d.nodesByLocation[strings.ToLower(location)]
	if nodes == nil && messages.CheckName("node", location) == nil {
		return []messages.NodeName{messages.NodeName(location)}
	}
	return nodes
}
