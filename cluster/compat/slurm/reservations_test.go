//go:build linux

package slurm_test

import "testing"

func TestAdvanceReservations(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"a maintenance window", `
heddle reservation create kernel --start now --duration 1h --node node-2 --maintenance >/dev/null
sinfo -Nho '%N %t'; scontrol show reservation | grep -o 'Nodes=node-2 NodeCnt=1\|State=ACTIVE'
srun --reservation kernel printenv SLURM_JOB_NODELIST
heddle reservation delete kernel; scontrol show reservation`, `
node-1 idle
node-2 maint
Nodes=node-2 NodeCnt=1
State=ACTIVE
node-2
No reservations in the system`},
	})
}
