package machine

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func FuzzCgroupsAndGPUs(f *testing.F) {
	const mounts = "30 24 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n" +
		"31 24 0:27 /pod /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
	f.Add("0::/a/b:c\n3:cpu,cpuacct:/pod/x\n2:memory:/\n", mounts)
	f.Add("0::/../a\n3:cpu:/podium\nshort\n", mounts)
	f.Add("0::/\n", "30 24 0:26 /../.. /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
	for _, visibleDevices := range []string{"", "2, 0", "0,4,1", "1,1", "1,01", "0,+0", "-1", "GPU-8f,MIG-2c,GPU-8f"} {
		f.Add(visibleDevices, "")
	}
	f.Fuzz(func(t *testing.T, inputText, mounts string) {
		checkCgroups(t, inputText, mounts)
		checkGPUs(t, inputText)
	})
}

// checkCgroups verifies the inverse mapping: each directory, relative to the root of its mount, is a cgroup in
// membership.
func checkCgroups(t *testing.T, membership, mounts string) {
	for controller, dir := range locateCgroups(membership, mounts) {
		hasMatchingMount := false
		for mount := range strings.Lines(mounts) {
			fields := strings.Fields(mount)
			if len(fields) < 5 || !strings.Contains(mount, "cgroup") {
				continue
			}
			// A root that starts with "/../" is outside the cgroup namespace, at an unknown path.
			root, isOutsideNamespace := fields[3], strings.HasPrefix(fields[3]+"/", "/../")
			for line := range strings.SplitSeq(membership, "\n") {
				parts := strings.SplitN(line, ":", 3)
				if len(parts) < 3 || isOutsideNamespace || !slices.Contains(strings.Split(parts[1], ","), string(controller)) {
					continue
				}
				relativePath, err := filepath.Rel(fields[4], dir)
				isLocal := err == nil && filepath.IsLocal(relativePath)
				hasMatchingMount = hasMatchingMount || isLocal && filepath.Join(root, relativePath) == filepath.Clean(parts[2])
			}
		}
		if !hasMatchingMount {
			t.Errorf("controller %q maps to %q, which matches no mount", controller, dir)
		}
	}
}

// checkGPUs verifies that no value of CUDA_VISIBLE_DEVICES selects a device twice, or one that does not exist.
func checkGPUs(t *testing.T, visibleDevices string) {
	devices := parseGPUList(migListing)
	names := selectVisibleGPUs(devices, visibleDevices)
	existingNames := listAllGPUs(devices)
	for index, name := range names {
		if !slices.Contains(existingNames, name) || slices.Contains(names[:index], name) {
			t.Errorf("%q selects %q", visibleDevices, names)
		}
	}
	if reselectedNames := selectVisibleGPUs(devices, strings.Join(names, ",")); !slices.Equal(reselectedNames, names) {
		t.Errorf("%q selects %q, then %q", visibleDevices, names, reselectedNames)
	}
}
