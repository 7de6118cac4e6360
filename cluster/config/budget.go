package config

import (
	"cmp"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxBudgetHours is the maximum amount of a budget.
const maxBudgetHours = 1e15

func newUnlimitedBudget() *messages.Budget {
	return &messages.Budget{CPUHours: messages.Unlimited, GPUHours: messages.Unlimited, Period: messages.PeriodMonth}
}

func getBudgetSettings(budget *messages.Budget) section {
	bindHours := func(field *float64) binding {
		return bindKeyword("unlimited", field, messages.Unlimited, bindFloat(field, maxBudgetHours))
	}
	return section{
		{"cpu_hours", bindHours(&budget.CPUHours)},
		{"gpu_hours", bindHours(&budget.GPUHours)},
		{"period", bindEnum(&budget.Period, messages.Periods[:]...)},
	}
}

func bindBudget(field **messages.Budget) binding {
	return bindKeyword("unlimited", field, nil, funcBinding{
		func(node *yaml.Node) error {
			budget := newUnlimitedBudget()
			*field = budget
			err := getBudgetSettings(budget).decode(node)
			return cmp.Or(err, errorIf(budget.CPUHours < 0 && budget.GPUHours < 0,
				"the budget limits nothing; set cpu_hours or gpu_hours, or remove the key"))
		},
		func() *yaml.Node {
			base := newUnlimitedBudget()
			base.Period = "" // The period is always written.
			return getBudgetSettings(*field).encodeDiff(getBudgetSettings(base))
		},
	})
}
