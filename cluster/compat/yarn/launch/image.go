package launch

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// runtimeVariablePrefix begins the variables with which a launch context selects a container runtime.
const runtimeVariablePrefix = "YARN_CONTAINER_RUNTIME_"

// getRuntimeSetting returns the last value of the variable runtimeVariablePrefix + name.
func (c *Context) getRuntimeSetting(name string) (value string) {
	for _, variable := range c.Variables {
		if variable.Key == runtimeVariablePrefix+name {
			value = strings.TrimSpace(variable.Value)
		}
	}
	return value
}

// parseImage returns the image and the mounts of c. Without a runtime type, the runtime whose image is set applies, so
// that a container never runs on the host although it names an image.
func (c *Context) parseImage() (reference string, mounts []client.Mount, err error) {
	runtimeType := c.getRuntimeSetting("TYPE")
	for _, candidate := range []string{"docker", "runc"} {
		if runtimeType == "" && c.getRuntimeSetting(strings.ToUpper(candidate)+"_IMAGE") != "" {
			runtimeType = candidate
		}
	}
	if runtimeType == "" || runtimeType == "default" {
		return "", nil, nil
	}
	if runtimeType != "docker" && runtimeType != "runc" {
		return "", nil, messages.Invalid("%sTYPE is %.100q; expected default, docker or runc", runtimeVariablePrefix, runtimeType)
	}
	prefix := strings.ToUpper(runtimeType) + "_"
	reference = c.getRuntimeSetting(prefix + "IMAGE")
	if reference == "" {
		return "", nil, messages.Invalid("%sTYPE is %s, but %[1]s%[3]sIMAGE is not set", runtimeVariablePrefix, runtimeType, prefix)
	}
	for entry := range strings.SplitSeq(c.getRuntimeSetting(prefix+"MOUNTS"), ",") {
		if entry == "" {
			continue
		}
		mount, isValid := parseMount(entry)
		if !isValid {
			return "", nil, messages.Invalid("%s%sMOUNTS has the entry %.200q; expected SOURCE:DESTINATION[:ro|:rw], "+
				"with absolute paths", runtimeVariablePrefix, prefix, entry)
		}
		mounts = append(mounts, mount)
	}
	return reference, mounts, nil
}

// parseMount parses SOURCE:DESTINATION[:MODE]. A mode is ro or rw, a propagation type, or both with "+" between them.
func parseMount(entry string) (mount client.Mount, isValid bool) {
	fields := strings.Split(entry, ":")
	if len(fields) < 2 || len(fields) > 3 || !strings.HasPrefix(fields[0], "/") || !strings.HasPrefix(fields[1], "/") {
		return mount, false
	}
	mount = client.Mount{HostPath: fields[0], Path: fields[1]}
	if len(fields) == 2 {
		return mount, true
	}
	for option := range strings.SplitSeq(fields[2], "+") {
		if !slices.Contains([]string{"ro", "rw", "shared", "rshared", "slave", "rslave", "private", "rprivate"}, option) {
			return mount, false
		}
		mount.ReadOnly = mount.ReadOnly || option == "ro"
	}
	return mount, true
}
