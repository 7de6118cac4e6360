package rest

import (
	"encoding/json"
	"testing"
)

const launchRequestBody = `{"am-container-spec": {
	"commands": {"command": "echo {{GREETING}} \"$CLASSPATH\" \"$PLAIN\" <LOG_DIR> ` +
	`1><LOG_DIR>/AppMaster.stdout 2><LOG_DIR>/stderr; echo 2 > <LOG_DIR>/out"},
	"environment": {"entry": [{"key": "GREETING", "value": "hello"}, {"key": "PLAIN", "value": "a<CPS>b"},
		{"key": "CLASSPATH", "value": "{{GREETING}}<CPS>\"$(id)\\"}]}}}`

func FuzzSubmission(f *testing.F) {
	f.Add(launchRequestBody)
	f.Add(`{"priority": "3", "unmanaged-AM": "true", "application-tags": {"tag": "a"},
		"resource": {"resourceInformations": {"resourceInformation": {"name": "x", "value": 1}}}}`)
	f.Add(`{"priority": null, "application-tags": null, "am-container-spec": {"environment": {"entry": null}}}`)
	f.Add(`{"am-container-spec": {"local-resources": {"entry": {"key": "a", "value": {"resource": "file:/a"}}}}}`)
	f.Fuzz(func(t *testing.T, inputText string) {
		var body submission
		if json.Unmarshal([]byte(inputText), &body) != nil {
			return
		}
		application, err := body.parseSubmission(1)
		if err == nil && len(application.Master.Resources) != len(body.Container.LocalResources.Entry) {
			t.Fatalf("the submission %+v omits a local resource of %s", application, inputText)
		}
	})
}
