package config

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// parseACL parses "user1,user2 group1,group2". The space is significant, so the text is not trimmed.
func (im *importer) parseACL(e *entry) (list messages.Access) {
	if e == nil {
		return list
	}
	users, groups, _ := strings.Cut(e.valueText, " ")
	if strings.TrimSpace(users) == "*" || strings.TrimSpace(groups) == "*" {
		return messages.Access{AllowsEveryone: true}
	}
	for _, user := range splitList(users) {
		if im.checkName(e, "user", user) {
			list.Users = append(list.Users, messages.UserName(user))
		}
	}
	for _, group := range splitList(groups) {
		if im.checkName(e, "group", group) {
			list.Groups = append(list.Groups, messages.GroupName(group))
		}
	}
	return list
}

// setAccess sets the submit and administer ACLs of q. Either entry may be nil.
func (im *importer) setAccess(q *messages.Queue, submit, adminACL *entry) {
	q.SubmitAccess, q.AdminAccess = im.parseACL(submit), im.parseACL(adminACL)
	if q.AdminAccess.AllowsEveryone {
		im.addNote(adminACL, "every user may cancel and move the jobs of this queue, and close it; remove administer unless that is intended")
	}
	if q.Path != messages.RootQueue {
		return
	}
	q.SubmitAccess.AllowsEveryone = q.SubmitAccess.AllowsEveryone || submit == nil
	if adminACL == nil {
		im.addNote(nil, "the root queue has no administer ACL, which in YARN makes every user an administrator; "+
			"in Heddle only admins and listed users are")
	}
}

func hasPrincipals(list messages.Access) bool { return len(list.Users)+len(list.Groups) > 0 }

// finalizeAccess adds yarn.admin.acl to the root queue, and notes the ACLs that have no effect.
func (im *importer) finalizeAccess() {
	root := &im.config.Queues[0]
	if admins := im.parseACL(im.getProperty("yarn.admin.acl")); !admins.AllowsEveryone {
		root.AdminAccess.Users = append(root.AdminAccess.Users, admins.Users...)
		root.AdminAccess.Groups = append(root.AdminAccess.Groups, admins.Groups...)
	}
	hasSubmitACLs := slices.ContainsFunc(im.config.Queues, func(q messages.Queue) bool {
		return hasPrincipals(q.SubmitAccess) || q.Template != nil && hasPrincipals(q.Template.SubmitAccess)
	})
	isEnforced := im.parseBool(im.getProperty("yarn.acl.enable"), false)
	if im.hasSite && !isEnforced && !root.SubmitAccess.AllowsEveryone {
		im.addNote(nil, "yarn.acl.enable is off, so YARN ignores the submit ACLs; Heddle enforces them")
	}
	switch {
	case root.SubmitAccess.AllowsEveryone && hasSubmitACLs:
		im.addNote(nil, `the root queue is open to everyone, so as in YARN its descendants' submit ACLs have no effect; `+
			`remove the top-level submit: ["*"] to enforce them`)
	case root.SubmitAccess.AllowsEveryone:
		// An open root queue is equivalent to no ACLs. Open only the leaves, so that an ACL added later takes effect.
		for i := range im.config.Queues {
			q := &im.config.Queues[i]
			q.SubmitAccess.AllowsEveryone = !q.IsParent
			if q.Template != nil {
				q.Template.SubmitAccess.AllowsEveryone = true
			}
		}
	}
}
