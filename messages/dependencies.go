package messages

// IsSatisfiedBy reports whether a job may start after d.App has ended in finalState, which is zero if that job is no
// longer retained.
func (d *Dependency) IsSatisfiedBy(finalState State) bool {
	if d.RequiresFailure {
		return finalState == Failed || finalState == Cancelled
	}
	return d.AcceptsAnyOutcome || finalState == Succeeded
}

// RequiresSuccess reports whether d.App, or its task with the same index, must succeed.
func (d *Dependency) RequiresSuccess() bool { return !d.AcceptsAnyOutcome && !d.RequiresFailure }

// DescribeViolation returns the outcome of d.App that does not satisfy d, such as "app-3 did not succeed".
func (d *Dependency) DescribeViolation() string {
	if d.RequiresFailure {
		return d.App.String() + " did not fail"
	}
	return d.App.String() + " did not succeed"
}
