package config

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	fairPrefix     = "yarn.scheduler.fair."
	capacityPrefix = "yarn.scheduler.capacity."
	monitorPrefix  = "yarn.resourcemanager.monitor.capacity.preemption."
	classKey       = "yarn.resourcemanager.scheduler.class"

	fairScheduler     = "FairScheduler"
	capacityScheduler = "CapacityScheduler"
	fifoScheduler     = "FifoScheduler"
)

// getSimpleClassName returns the Java class name in e without its package.
func getSimpleClassName(e *entry) string {
	return e.trimText()[strings.LastIndexByte(e.trimText(), '.')+1:]
}

// importCommonSettings imports the yarn-site.xml settings that all three schedulers use.
func (im *importer) importCommonSettings(scheduler string) {
	im.scheduler = scheduler
	if class := im.getProperty(classKey); class != nil && getSimpleClassName(class) != scheduler {
		im.addNote(class, "another scheduler is selected, so YARN does not use this %s file", scheduler)
	}
	allocation := &im.config.Allocation
	allocation.Min = im.parseAllocationSize("minimum-allocation", messages.Resources{Mem: messages.GiB, CPU: messages.Core})
	allocation.Max = im.parseAllocationSize("maximum-allocation", messages.Resources{Mem: 8 * messages.GiB, CPU: 4 * messages.Core})
	allocation.Step = allocation.Min
	for resource, maximum := range allocation.Max.All() {
		if allocation.Min.Get(resource) > maximum && im.err == nil {
			im.err = messages.Invalid("the minimum allocation of %s is %s, above the maximum allocation %s, which YARN also rejects; "+
				"set both in yarn-site.xml",
				resource, messages.FormatAmount(resource, allocation.Min.Get(resource)), messages.FormatAmount(resource, maximum))
		}
	}
	if !im.hasSite {
		im.addNote(nil, "without --yarn-site, YARN's defaults apply: tasks are rounded up to %s, may have at most %s, and preemption is off",
			allocation.Min, allocation.Max)
	}
}

// parseAllocationSize returns size, overridden by the setting key of each resource type.
func (im *importer) parseAllocationSize(key string, size messages.Resources) messages.Resources {
	const typesPrefix = "yarn.resource-types."
	set := func(resource string, e *entry) {
		if e != nil {
			name := im.parseResourceName(e, resource)
			size = size.With(name, im.parseQuantity(e, name, e.trimText()))
		}
	}
	set("memory-mb", im.getProperty("yarn.scheduler."+key+"-mb"))
	set("vcores", im.getProperty("yarn.scheduler."+key+"-vcores"))
	for _, name := range im.propertyNames {
		if remainder, found := strings.CutPrefix(name, typesPrefix); found && strings.HasSuffix(remainder, "."+key) &&
			im.err == nil {
			set(strings.TrimSuffix(remainder, "."+key), im.getProperty(name))
			if err := size.Check(); err != nil {
				im.recordError(im.getProperty(name), "%v", err)
			}
		}
	}
	return size
}

func (im *importer) importCapacityOrFIFO() {
	class := im.getProperty(classKey)
	switch {
	case im.getProperty(capacityPrefix+"root.queues") != nil:
		im.importCapacity()
	case class != nil && getSimpleClassName(class) == fifoScheduler:
		im.importFIFO()
	default:
		im.err = messages.Invalid("%s defines no queues, as it lacks %sroot.queues; "+
			"if it is an overlay or a yarn-site.xml, import the scheduler's complete file instead",
			messages.Printable(im.file), capacityPrefix)
	}
}

func (im *importer) importFIFO() {
	im.importCommonSettings(fifoScheduler)
	c := im.config
	c.Queues = messages.DefaultConfig().Queues
	c.Queues[0].Order = messages.OrderDRF
	leaf := &c.Queues[1]
	leaf.Order, leaf.IgnorePriority, leaf.MasterShare = messages.OrderFIFO, true, messages.Unlimited
	c.Queues[0].SubmitAccess.AllowsEveryone, c.Calculator = true, messages.ByMemory
	c.Locality.HostDelay, c.Locality.RackDelay = config.NoWait, config.NoWait
	c.Reservations.Mode, c.Preemption.IsEnabled = messages.ReserveOff, false
}
