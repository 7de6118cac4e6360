package node

import "github.com/heddle-scheduler/heddle/messages"

// storeSpecs stores the shared specs of m for the session. The next report acknowledges them.
func (n *Node) storeSpecs(m *messages.NodeCommands) {
	for _, key := range m.ReleasedSpecs {
		delete(n.specs, key)
	}
	n.specs.Add(m.Specs...)
	if len(m.Specs) > 0 {
		n.scheduleReport()
	}
}

// attachSpecs adds to commands one copy of each shared spec that commands.Starts refers to.
func (n *Node) attachSpecs(commands *messages.KeeperCommands) {
	var attachedSpecs messages.SpecTable
	for i := range commands.Starts {
		for key := range commands.Starts[i].Container.EachSpecKey {
			spec := messages.SharedSpec{Key: key, Process: n.specs[key]}
			if spec.Process != nil && attachedSpecs[key] == nil {
				attachedSpecs.Add(spec)
				commands.Specs = append(commands.Specs, spec)
			}
		}
	}
}

// supportsWorker reports whether the node can run the worker's spec of c, if c has one.
func (n *Node) supportsWorker(c *messages.Container) bool {
	worker := n.specs[c.WorkerSpec]
	return worker == nil || worker.Image == nil || n.info.GetUsableFeatures().Has(messages.FeatureImages)
}
