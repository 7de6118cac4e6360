package crontab_test

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/config/crontab"
)

func TestUserColumnMismatchProducesWarning(t *testing.T) {
	for _, c := range []struct {
		commands        []string
		isSystemCrontab bool
		expectedWarning string
	}{
		{[]string{"reports /opt/task", "reports /opt/other"}, false, "line 1: the command begins with the word reports"},
		{[]string{"svc-etl cd /srv && ./load", "svc_web php /srv/cron.php"}, false,
			"the word svc-etl; if that is its user, pass --system"},
		{[]string{"./local", "root /opt/task"}, false, "line 2: the command begins with the word root"},
		{[]string{"reports /opt/task", "/opt/other"}, false, ""},
		{[]string{"php /srv/a.php", "php /srv/b.php"}, false, ""},
		{[]string{"rm /tmp/a", "rm /tmp/b"}, false, ""},
		{[]string{"nightly-report --full"}, false, ""},
		{[]string{"reports /opt/task", "root /opt/other"}, true, ""},
		{[]string{"cd /srv && ./load", "python3 /opt/a.py"}, true, "the user is cd; if that begins the command, omit --system"},
	} {
		fileContent := "0 1 * * * " + strings.Join(c.commands, "\n@daily ") + "\n"
		importResult, err := crontab.Parse(fileContent, crontab.Options{IsSystemCrontab: c.isSystemCrontab, Now: now})
		warnings := strings.Join(importResult.Warnings, "\n")
		if err != nil || !strings.Contains(warnings, c.expectedWarning) || c.expectedWarning == "" && warnings != "" {
			t.Errorf("%q: actual %q and %v, expected %q", c.commands, warnings, err, c.expectedWarning)
		}
	}
}
