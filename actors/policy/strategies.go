package policy

import "github.com/heddle-scheduler/heddle/messages"

// orderings lists the values of a queue's policy setting.
var orderings = strategyTable[messages.Order, ordering]{
	{messages.OrderDRF, drfOrdering{}},
	{messages.OrderFairShare, fairShareOrdering{}},
	{messages.OrderFair, fairOrdering{}},
	{messages.OrderFIFO, fifoOrdering{}},
	{messages.OrderCapacity, capacityOrdering{}},
}

// placements lists the values of the placement setting.
var placements = strategyTable[messages.Placement, placement]{
	{messages.Spread, spreadPlacement{}},
	{messages.Pack, packPlacement{}},
}

// preemptionStrategies lists the values of the preemption.mode setting.
var preemptionStrategies = strategyTable[messages.PreemptionMode, preemptionStrategy]{
	{messages.PreemptByStarvation, starvationPreemption{}},
	{messages.PreemptByIdeal, idealPreemption{}},
}

// ListOrders returns the valid values of a queue's policy setting.
func ListOrders() []messages.Order { return orderings.listNames() }

// ListPlacements returns the valid values of the placement setting.
func ListPlacements() []messages.Placement { return placements.listNames() }

// ListPreemptionModes returns the valid values of the preemption.mode setting.
func ListPreemptionModes() []messages.PreemptionMode { return preemptionStrategies.listNames() }

// strategyTable maps the values of one setting to strategies. Its first row is the default.
type strategyTable[Name comparable, Strategy any] []struct {
	name     Name
	strategy Strategy
}

// findStrategy returns the strategy for name, or the default if the table has no such row.
func (t strategyTable[Name, Strategy]) findStrategy(name Name) Strategy {
	for _, row := range t {
		if row.name == name {
			return row.strategy
		}
	}
	return t[0].strategy
}

func (t strategyTable[Name, Strategy]) listNames() []Name {
	names := make([]Name, len(t))
	for i, row := range t {
		names[i] = row.name
	}
	return names
}

func (e *Engine) getPreemptionStrategy() preemptionStrategy {
	return preemptionStrategies.findStrategy(e.config.Preemption.Mode)
}
