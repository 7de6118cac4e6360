package slurm

import (
	"context"
	"os/user"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
)

// jobFilter selects the records of squeue, sacct and scancel. An empty list selects all.
type jobFilter struct {
	users, names, partitions, accounts, qosNames, wckeys, nodes []string
	states                                                      []jobState
}

// buildJobFilter reads the filter options, which have the same canonical names in each command. With isOwnOnly, it
// selects the caller's jobs unless --user is set.
func (call *invocation) buildJobFilter(
	ctx context.Context, settings getopt.Settings, isOwnOnly bool,
) (jobFilter, error) {
	reader := &valueReader{Settings: settings}
	filter := jobFilter{
		names: settings.GetList("name"), partitions: settings.GetList("partition"), qosNames: settings.GetList("qos"),
		accounts: settings.GetList("account"), wckeys: settings.GetList("wckey"),
		nodes: readValue(reader, "nodelist", readHostList),
	}
	if reader.err != nil {
		return filter, reader.err
	}
	var err error
	filter.states, err = parseStates(settings.GetList("states"))
	if err != nil {
		return filter, err
	}
	userNames := settings.GetList("user")
	filter.users, err = call.resolveUsers(ctx, userNames, settings.Has("me") || isOwnOnly && len(userNames) == 0)
	return filter, err
}

// resolveUsers returns the Heddle users that names denote. The caller's local login name or uid denotes the user of the
// caller's token, because tools pass $USER.
func (call *invocation) resolveUsers(ctx context.Context, names []string, includesCaller bool) ([]string, error) {
	if len(names) > 0 {
		if account, err := user.Current(); err == nil {
			isCaller := func(name string) bool { return name == account.Username || name == account.Uid }
			includesCaller = includesCaller || slices.ContainsFunc(names, isCaller)
			names = slices.DeleteFunc(names, isCaller)
		}
	}
	if !includesCaller {
		return names, nil
	}
	status, err := call.client.Status(ctx)
	return append(names, status.User), err
}

// buildQuery returns a query that selects at least the live jobs that f selects.
func (f *jobFilter) buildQuery() client.AppQuery {
	var query client.AppQuery
	if len(f.users) == 1 {
		query.User = f.users[0]
	}
	if len(f.names) == 1 {
		query.Search = strings.TrimSpace(f.names[0])
	}
	if len(f.nodes) == 1 {
		query.Node = f.nodes[0]
	}
	return query
}

func (f *jobFilter) selectRecords(records []*jobRecord) []*jobRecord {
	return slices.DeleteFunc(records, func(record *jobRecord) bool { return !f.matchesRecord(record) })
}

func (f *jobFilter) matchesRecord(r *jobRecord) bool {
	matchesNames := isSelected(f.users, r.app.User) && isSelected(f.names, r.app.Name) &&
		isFieldSelected(f.wckeys, func() string { return r.app.Tags[tagWCKey] })
	matchesQueue := isFieldSelected(f.partitions, r.getPartition) && isFieldSelected(f.accounts, r.getAccount) &&
		isFieldSelected(f.qosNames, r.getQOS)
	if !matchesNames || !matchesQueue || !isSelected(f.states, r.state) {
		return false
	}
	isListedNode := func(node string) bool { return slices.Contains(f.nodes, node) }
	return len(f.nodes) == 0 || slices.ContainsFunc(r.getNodes(), isListedNode)
}

// isSelected reports whether selection is empty or contains value.
func isSelected[Value comparable](selection []Value, value Value) bool {
	return len(selection) == 0 || slices.Contains(selection, value)
}

// isFieldSelected is like isSelected, and calls getValue only if selection is not empty.
func isFieldSelected(selection []string, getValue func() string) bool {
	return len(selection) == 0 || slices.Contains(selection, getValue())
}
