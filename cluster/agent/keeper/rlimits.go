//go:build linux

package keeper

import (
	"golang.org/x/sys/unix"
)

// rlimitNames are the resource limits that tasks inherit, by their names in a systemd unit.
var rlimitNames = map[int]string{
	unix.RLIMIT_AS: "LimitAS", unix.RLIMIT_CORE: "LimitCORE", unix.RLIMIT_CPU: "LimitCPU",
	unix.RLIMIT_DATA: "LimitDATA", unix.RLIMIT_FSIZE: "LimitFSIZE", unix.RLIMIT_MEMLOCK: "LimitMEMLOCK",
	unix.RLIMIT_MSGQUEUE: "LimitMSGQUEUE", unix.RLIMIT_NICE: "LimitNICE", unix.RLIMIT_NOFILE: "LimitNOFILE",
	unix.RLIMIT_NPROC: "LimitNPROC", unix.RLIMIT_RTPRIO: "LimitRTPRIO", unix.RLIMIT_RTTIME: "LimitRTTIME",
	unix.RLIMIT_SIGPENDING: "LimitSIGPENDING", unix.RLIMIT_STACK: "LimitSTACK",
}

// adoptRlimits copies the resource limits of a newly connected agent, so that a change to its unit
// applies to the next task and needs no new keeper.
func (k *keeper) adoptRlimits(agentPID int) {
	for resource, name := range rlimitNames {
		if err := copyRlimit(agentPID, resource); err != nil {
			k.log.Warn("cannot adopt the agent's resource limit; it applies from the next keeper on", "limit", name, "error", err)
		}
	}
}

func copyRlimit(pid, resource int) error {
	var ownLimit, otherLimit unix.Rlimit
	if err := unix.Prlimit(0, resource, nil, &ownLimit); err != nil {
		return err
	}
	if err := unix.Prlimit(pid, resource, nil, &otherLimit); err != nil {
		return err
	}
	// Go raises its own soft limit on open files and restores it for children, so only the hard limit is known.
	if resource == unix.RLIMIT_NOFILE {
		ownLimit.Cur, otherLimit.Cur = ownLimit.Max, otherLimit.Max
	}
	if ownLimit == otherLimit {
		return nil
	}
	return unix.Prlimit(0, resource, &otherLimit, nil)
}
