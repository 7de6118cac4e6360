package launch

import (
	"fmt"
	"strings"
	"testing"
)

func TestRuntimeVariablesSelectAnImage(t *testing.T) {
	for settings, expected := range map[string]string{
		"":                                "[]",
		"TYPE=default DOCKER_IMAGE=spark": "[]",
		"DOCKER_IMAGE=spark":              "spark[]",
		"TYPE=runc RUNC_IMAGE=spark":      "spark[]",
		"TYPE=docker DOCKER_IMAGE=spark DOCKER_MOUNTS=/a:/b:ro+rslave,/c:/d,/e:/e:rw": "spark[/a:/b:ro /c:/d /e]",
		"TYPE=docker":      "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE is not set",
		"TYPE=javasandbox": "expected default, docker or runc",
		"TYPE=docker DOCKER_IMAGE=spark DOCKER_MOUNTS=/a":         `has the entry "/a"`,
		"TYPE=docker DOCKER_IMAGE=spark DOCKER_MOUNTS=/a:/b:read": `has the entry "/a:/b:read"`,
	} {
		var c Context
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			c.Variables = append(c.Variables, Variable{runtimeVariablePrefix + name, value})
		}
		reference, mounts, err := c.parseImage()
		actual := fmt.Sprintf("%s%v", reference, mounts)
		if err == nil && actual != expected || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("the result for %q is %s with the error %v, expected %s", settings, actual, err, expected)
		}
	}
}
