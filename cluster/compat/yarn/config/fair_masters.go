package config

import (
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

const masterPreemptionKey = fairPrefix + "am.preemption"

// importMasterPreemption imports am.preemption and am.preemption.QUEUE. The latter enables or disables master
// preemption for the leaf queue whose full path is QUEUE.
func (f *fairImporter) importMasterPreemption() {
	isPreemptableByDefault := f.parseBool(f.getProperty(masterPreemptionKey), true)
	var exceptions []*messages.Queue
	for _, name := range f.propertyNames {
		path, isPerQueue := strings.CutPrefix(name, masterPreemptionKey+".")
		if !isPerQueue {
			continue
		}
		setting := f.getProperty(name)
		if f.parseBool(setting, isPreemptableByDefault) == isPreemptableByDefault {
			continue
		}
		switch queue := f.findQueue(messages.QueuePath(path)); {
		case queue == nil:
			f.dropSetting(setting, "no declared queue has the full path %.200q; declare it to keep this setting", path)
		case queue.IsParent:
			f.dropSetting(setting, reasonLeafOnly)
		default:
			exceptions = append(exceptions, queue)
		}
	}
	// A queue cannot override preemption.masters: false. If exceptions is not empty, the global setting is therefore
	// true and isPreemptableByDefault is applied per queue.
	f.config.Preemption.MayPreemptMasters = isPreemptableByDefault || len(exceptions) > 0
	if len(exceptions) == 0 {
		return
	}
	for i := range f.config.Queues {
		queue := &f.config.Queues[i]
		queue.ProtectMasters = !isPreemptableByDefault
		if queue.Template != nil {
			queue.Template.ProtectMasters = !isPreemptableByDefault
		}
	}
	for _, queue := range exceptions {
		queue.ProtectMasters = isPreemptableByDefault
	}
}
