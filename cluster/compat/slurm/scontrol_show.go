package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
	"github.com/heddle-scheduler/heddle/messages"
)

// description contains the lines of KEY=VALUE pairs that scontrol prints for one object.
type description []string

func (d *description) addLinef(format string, args ...any) {
	*d = append(*d, fmt.Sprintf(format, args...))
}

func (call *invocation) showEntity(ctx context.Context, words []string, isOneLine bool) error {
	if len(words) == 0 {
		return errors.New("show requires an entity: job, node, partition, reservation, config, hostnames or hostlist")
	}
	entityText, name, _ := strings.Cut(words[0], "=")
	name = cmp.Or(name, strings.Join(words[1:], ","))
	entity := matchKeyword(entityText,
		"jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "config", "hostnames", "hostlist",
		"hostlistsorted", "reservations", "reservationname")
	if strings.HasPrefix(entity, "host") {
		return call.showHosts(entity, name)
	}
	if entity == "" {
		return fmt.Errorf("show %.100q is not supported; expected job, node, partition, reservation, config, "+
			"hostnames or hostlist", entityText)
	}
	if err := call.connectClient(); err != nil {
		return err
	}
	var descriptions []description
	var err error
	switch entity {
	case "config":
		return call.showConfig(ctx)
	case "jobs", "jobid":
		descriptions, err = call.describeJobs(ctx, name)
	case "reservations", "reservationname":
		descriptions, err = call.describeReservations(ctx, name)
	case "nodes", "nodename":
		descriptions, err = call.describeNodes(ctx, name)
	default:
		descriptions, err = call.describePartitions(ctx, name)
	}
	separator, terminator := "\n   ", "\n\n"
	if isOneLine {
		separator, terminator = " ", "\n"
	}
	for _, lines := range descriptions {
		if err == nil {
			_, err = fmt.Fprint(call.stdout, strings.Join(lines, separator), terminator)
		}
	}
	return err
}

func (call *invocation) showHosts(entity, expression string) error {
	if entity == "hostnames" {
		expression = cmp.Or(expression, os.Getenv("SLURM_JOB_NODELIST"), os.Getenv("SLURM_NODELIST"))
	} else if strings.HasPrefix(expression, "/") {
		content, err := os.ReadFile(expression)
		if err != nil {
			return err
		}
		expression = string(content)
	}
	hosts, err := hostlist.ExpandHosts(expression)
	if err != nil || len(hosts) == 0 {
		return cmp.Or(err, errors.New("host list is empty"))
	}
	if entity == "hostlistsorted" {
		slices.SortFunc(hosts, table.CompareText)
	}
	hostList := hostlist.CompressHosts(hosts)
	if entity == "hostnames" {
		hostList = strings.Join(hosts, "\n")
	}
	_, err = fmt.Fprintln(call.stdout, hostList)
	return err
}

func (call *invocation) showConfig(ctx context.Context) error {
	status, err := call.client.Status(ctx)
	if err != nil {
		return err
	}
	configText := fmt.Sprintf("Configuration data as of %s\n", formatTime(&status.Since, ""))
	for _, setting := range [][2]any{
		{"AccountingStorageType", "accounting_storage/slurmdbd"}, {"ClusterName", clusterName},
		{"KillWait", fmt.Sprintf("%.0f sec", killWait.Seconds())}, {"MaxArraySize", messages.MaxTasks},
		{"MinJobAge", fmt.Sprintf("%.0f sec", minJobAge.Seconds())}, {"SelectType", "select/cons_tres"},
		{"SelectTypeParameters", "CR_CPU_MEMORY"}, {"SlurmctldHost[0]", status.Leader}, {"SLURM_VERSION", slurmVersion},
	} {
		configText += fmt.Sprintf("%-23s = %v\n", setting[0], setting[1])
	}
	_, err = fmt.Fprint(call.stdout, configText)
	return err
}

func (call *invocation) describeJobs(ctx context.Context, idList string) ([]description, error) {
	references, err := syntax.ParseJobReferences(idList)
	if err != nil {
		return nil, err
	}
	loader := call.newJobLoader(ctx)
	records, err := loader.loadRecords(references, client.AppQuery{Since: loader.now.Add(-minJobAge)})
	switch {
	case err != nil:
		return nil, err
	case len(records) == 0 && len(references) > 0:
		return nil, fmt.Errorf("slurm_load_jobs error: %w", errInvalidJobID)
	case len(records) == 0:
		_, err := fmt.Fprintln(call.stdout, "No jobs in the system")
		return nil, err
	}
	descriptions := mapSlice(records, describeJob)
	return descriptions, loader.err
}

func describeJob(r *jobRecord) description {
	formatFlag := func(isSet bool) string { return map[bool]string{false: "0", true: "1"}[isSet] }
	var d description
	arrayFields := ""
	if r.indices != nil {
		arrayFields = fmt.Sprintf(" ArrayJobId=%s ArrayTaskId=%s", r.id, r.formatIndices())
	}
	d.addLinef("JobId=%s%s JobName=%s", r.formatNumericID(), arrayFields, r.app.Name)
	account := r.lookUpAccount()
	d.addLinef("UserId=%s(%s) GroupId=%s(%s) MCS_label=N/A", r.app.User, account.Uid, r.lookUpGroupName(), account.Gid)
	d.addLinef("Priority=%d Nice=%d Account=%s QOS=%s", r.app.Priority, -r.app.Priority, r.getAccount(), r.getQOS())
	d.addLinef("JobState=%s Reason=%s Dependency=%s", r.state.name, r.getReason(), r.formatDependency())
	d.addLinef("Requeue=%s Restarts=%s BatchFlag=%s Reboot=0 ExitCode=%s",
		formatFlag(!r.loader.getDetail(r.app).Job.NoRequeue), r.formatRestartCount(), formatFlag(r.isBatchJob()),
		r.formatExitCode())
	d.addLinef("RunTime=%s TimeLimit=%s TimeMin=N/A",
		syntax.FormatDuration(r.getElapsedTime()), syntax.FormatDuration(r.getTimeLimit()))
	d.addLinef("SubmitTime=%s EligibleTime=%s",
		formatTime(&r.app.Submitted, ""), formatTime(cmp.Or(r.app.Begin, &r.app.Submitted), ""))
	d.addLinef("StartTime=%s EndTime=%s Deadline=N/A",
		formatTime(r.getExpectedStart(), "Unknown"), formatTime(r.getExpectedEnd(), "Unknown"))
	d.addLinef("Partition=%s", r.getPartition())
	d.addLinef("ReqNodeList=%s ExcNodeList=%s",
		replaceEmptyWithNull(r.formatRequiredNodes()), replaceEmptyWithNull(r.formatExcludedNodes()))
	d.addLinef("NodeList=%s", replaceEmptyWithNull(r.formatNodes()))
	if host := r.getBatchHost(); host != "" {
		d.addLinef("BatchHost=%s", host)
	}
	d.addLinef("NumNodes=%d NumCPUs=%d NumTasks=%s CPUs/Task=%s",
		r.getNodeCount(), r.getCPUCount(), r.formatTaskCount(), r.formatCPUsPerTask())
	d.addLinef("TRES=%s", r.formatTRES())
	d.addLinef("MinCPUsNode=%d MinMemoryNode=%s MinTmpDiskNode=0", countCPUs(r.app.TaskResources), r.formatNodeMemory())
	d.addLinef("Features=%s", replaceEmptyWithNull(r.app.Tags[tagConstraint]))
	d.addLinef("OverSubscribe=%s", r.formatOversubscribe())
	d.addLinef("Command=%s", r.formatCommand())
	for _, field := range [][2]string{
		{"WorkDir", r.getLaunchSpec().Directory}, {"Comment", r.app.Tags[tagComment]},
		{"StdErr", r.formatStderrPath()}, {"StdIn", r.formatStdinPath()}, {"StdOut", r.formatStdoutPath()},
		{"Reservation", r.loader.getDetail(r.app).Job.Reservation},
		{"TresPerNode", formatGRES(r.app.TaskResources, "gres:")},
	} {
		if field[1] != "" {
			d.addLinef("%s=%s", field[0], field[1])
		}
	}
	return d
}

func (call *invocation) describeNodes(ctx context.Context, expression string) ([]description, error) {
	names, err := hostlist.ExpandHosts(expression)
	if err != nil {
		return nil, err
	}
	nodes, err := call.listNodes(ctx, names...)
	if err != nil || len(names) == 0 {
		return mapSlice(nodes, describeNode), err
	}
	var descriptions []description
	for _, name := range names {
		node := findNode(nodes, name)
		if node == nil {
			return nil, fmt.Errorf("node %.100s not found", name)
		}
		descriptions = append(descriptions, describeNode(*node))
	}
	return descriptions, nil
}

func describeNode(node client.Node) description {
	var d description
	cpuCount, features := int(node.Capacity.CPU), replaceEmptyWithNull(formatFeatures(&node))
	d.addLinef("NodeName=%s CoresPerSocket=1", node.Name)
	d.addLinef("CPUAlloc=%d CPUEfctv=%d CPUTot=%[2]d CPULoad=N/A", countCPUs(node.Used), cpuCount)
	d.addLinef("AvailableFeatures=%s", features)
	d.addLinef("ActiveFeatures=%s", features)
	d.addLinef("Gres=%s", replaceEmptyWithNull(formatGRES(node.Capacity, "")))
	d.addLinef("NodeAddr=%s NodeHostName=%[1]s Version=%s", getNodeAddress(&node), slurmVersion)
	d.addLinef("RealMemory=%d AllocMem=%d FreeMem=N/A Sockets=%d Boards=1",
		node.Capacity.MemMiB, node.Used.MemMiB, cpuCount)
	d.addLinef("State=%s ThreadsPerCore=1 TmpDisk=0 Weight=1", convertNodeState(&node).flags)
	d.addLinef("Partitions=%s", node.Partition)
	if node.State != nodeReady {
		d.addLinef("Reason=%s", getNodeReason(&node))
	}
	return d
}

func (call *invocation) describePartitions(ctx context.Context, name string) ([]description, error) {
	nodes, err := call.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	var descriptions []description
	for _, group := range groupByPartition(nodes) {
		if name != "" && name != group.partition {
			continue
		}
		_, cpus := group.countByState()
		var d description
		d.addLinef("PartitionName=%s", group.partition)
		d.addLinef("AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL")
		d.addLinef("Default=%s", map[bool]string{true: "YES", false: "NO"}[group.partition == defaultPartition])
		d.addLinef("DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0")
		d.addLinef("Nodes=%s", replaceEmptyWithNull(group.formatNodes()))
		d.addLinef("State=UP TotalCPUs=%d TotalNodes=%d", cpus.getTotal(), len(group.nodes))
		descriptions = append(descriptions, d)
	}
	if descriptions == nil {
		return nil, fmt.Errorf("partition %.100s not found", name)
	}
	return descriptions, nil
}
