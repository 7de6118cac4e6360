package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

func getSacctmgrOptions() optionSet {
	return optionSet{
		supported: `s|associations h|help n|noheader p|parsable P|parsable2 usage V|version`,
		ignored:   `i|immediate Q|quiet r|readonly v|verbose`,
	}
}

// association is one row of sacctmgr. The account is a leaf queue.
type association struct{ user, account string }

// associationQuery contains the words that follow the entity.
type associationQuery struct{ users, accounts, format []string }

func (call *invocation) runSacctmgr(ctx context.Context, args []string) error {
	settings, operands, err := call.parseQueryOptions(getSacctmgrOptions(), args, "")
	if err != nil {
		return err
	}
	if len(operands) < 2 || matchKeyword(operands[0], "list", "show") == "" {
		return errors.New("only list and show are supported; change queues with `heddle config apply`, " +
			"and users with `heddle token`")
	}
	entity := matchKeyword(operands[1], "users", "accounts", "associations", "qos", "clusters")
	if entity == "" {
		return fmt.Errorf("entity %.100q is not supported; expected user, account, association, qos or cluster",
			operands[1])
	}
	query, err := parseAssociationQuery(entity, operands[2:])
	if err != nil {
		return err
	}
	columns, err := table.ParseAccountingFormat(query.format, listSacctmgrFields(entity))
	if err := cmp.Or(err, call.connectClient()); err != nil {
		return err
	}
	includeAssociations := settings.Has("associations") || slices.ContainsFunc(operands, isWithAssoc)
	rows, err := call.listAssociations(ctx, entity, query, includeAssociations)
	if err != nil {
		return err
	}
	return table.PrintAccounting(call.stdout, columns, rows, readAccountingStyle(settings))
}

func isWithAssoc(word string) bool { return strings.HasPrefix(strings.ToLower(word), "withassoc") }

// matchKeyword returns the first of keywords that word abbreviates in either case, or the empty string.
func matchKeyword(word string, keywords ...string) string {
	for _, keyword := range keywords {
		if word != "" && strings.HasPrefix(keyword, strings.ToLower(word)) {
			return keyword
		}
	}
	return ""
}

func parseAssociationQuery(entity string, words []string) (associationQuery, error) {
	var conditions getopt.Settings
	for _, word := range words {
		if isWithAssoc(word) || strings.EqualFold(word, "where") {
			continue
		}
		key, value, hasKey := strings.Cut(word, "=")
		if !hasKey {
			key, value = "names", word
		}
		name := matchKeyword(key, "format", "names", "users", "accounts", "clusters")
		if name == "" {
			return associationQuery{}, fmt.Errorf("condition %.100q is not supported; use user=, account= or format=",
				word)
		}
		if name == "names" {
			name = map[bool]string{true: "users", false: "accounts"}[entity == "users"]
		}
		conditions = append(conditions, getopt.Setting{Name: name, Value: value})
	}
	query := associationQuery{conditions.GetList("users"), conditions.GetList("accounts"), conditions.GetList("format")}
	if query.format == nil {
		query.format = strings.Fields(map[string]string{
			"users": "User Account", "accounts": "Account", "associations": "Cluster Account User", "qos": "Name",
			"clusters": "Cluster",
		}[entity])
	}
	return query, nil
}

// listAssociations pairs each user with every leaf queue. A queue's access list is checked only at submission.
func (call *invocation) listAssociations(
	ctx context.Context, entity string, query associationQuery, includeAssociations bool,
) ([]association, error) {
	queues, err := call.client.Queues(ctx, "")
	if err != nil {
		return nil, err
	}
	users, accounts := []string{""}, listLeafQueues(queues)
	if entity == "users" || entity == "associations" {
		users = query.users
	}
	if users == nil {
		users, err = call.resolveUsers(ctx, nil, true)
	}
	if entity == "qos" && !slices.Contains(accounts, defaultQOS) {
		accounts = append(accounts, defaultQOS)
	}
	accounts = slices.DeleteFunc(accounts, func(account string) bool { return !isSelected(query.accounts, account) })
	if entity == "clusters" || entity == "users" && !includeAssociations {
		accounts = []string{""}
	}
	var rows []association
	for _, user := range users {
		for _, account := range accounts {
			rows = append(rows, association{user, account})
		}
	}
	return rows, err
}

func listSacctmgrFields(entity string) []table.Field[association] {
	newField, newConstant := table.NewAccountingField[association], newConstantFormat[association]
	return []table.Field[association]{
		newField("User", 10, func(row association) string { return row.user }),
		newField("Account", 10, func(row association) string { return row.account }),
		newField("Name", 10, func(row association) string {
			return map[bool]string{true: row.user, false: row.account}[entity == "users"]
		}),
		newField("Cluster", 10, newConstant(clusterName)),
		newField("QOS", 20, newConstant(defaultQOS)),
		newField("Partition", 10, newConstant("")),
		newField("DefaultAccount", 10, newConstant("")),
	}
}
