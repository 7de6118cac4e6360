//go:build linux

package isolation

// OOMScore is a value of /proc/PID/oom_score_adj. The kernel kills the process with the highest sum
// of this score and its share of memory in thousandths.
type OOMScore int64

// SetOOMScore sets the score of each process. New processes inherit the score of their parent.
func SetOOMScore(score OOMScore, pids ...int) {
	for _, pid := range pids {
		// The process may have exited, or be setuid.
		_ = writeNumber(getProcPath(pid, "oom_score_adj"), int64(score))
	}
}
