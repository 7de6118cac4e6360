package policy_test

import (
	"testing"

	"github.com/heddle-scheduler/heddle/actors/policy"
	"github.com/heddle-scheduler/heddle/cluster/config"
)

func TestMain(m *testing.M) {
	policy.ParseConfig = config.Parse
	m.Run()
}
