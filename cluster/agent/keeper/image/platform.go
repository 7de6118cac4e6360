//go:build linux

package image

import (
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/cpu"
)

// platform is the CPU of a Linux node.
type platform struct {
	architecture string
	// variants are the supported values of a non-empty "variant" field.
	variants []string
}

func detectPlatform() platform {
	p := platform{architecture: runtime.GOARCH}
	switch runtime.GOARCH {
	case "amd64":
		p.variants = []string{"v1", "v2", "v3", "v4"}[:detectX86Level()]
	case "arm64":
		p.variants = []string{"v8", "v8.0"}
	case "arm":
		p.variants = []string{"v5", "v6", "v7"}
	case "ppc64le":
		p.variants = []string{"power8"}
	case "riscv64":
		p.variants = []string{"rva20u64"}
	}
	return p
}

// detectX86Level returns the CPU's x86-64 microarchitecture level, judged by the features that package cpu reports.
func detectX86Level() int {
	features := &cpu.X86
	switch {
	case !features.HasSSE42 || !features.HasPOPCNT || !features.HasCX16:
		return 1
	case !features.HasAVX2 || !features.HasBMI2 || !features.HasFMA:
		return 2
	case !features.HasAVX512BW || !features.HasAVX512CD || !features.HasAVX512DQ || !features.HasAVX512VL:
		return 3
	}
	return 4
}

func (p platform) String() string { return "linux/" + p.architecture }

// supportsArchitecture reports whether candidate has the node's operating system and architecture. It accepts the
// kernel's names of architectures, which some builders write.
func (p platform) supportsArchitecture(candidate v1.Platform) bool {
	architecture := strings.ToLower(candidate.Architecture)
	switch architecture {
	case "x86_64", "x86-64":
		architecture = "amd64"
	case "aarch64":
		architecture = "arm64"
	}
	return strings.EqualFold(candidate.OS, "linux") && architecture == p.architecture
}

func (p platform) supportsVariant(candidate v1.Platform) bool {
	return p.supportsArchitecture(candidate) &&
		(candidate.Variant == "" || slices.Contains(p.variants, candidate.Variant))
}

// describeMismatch returns the error for an image that has only the platforms in availablePlatforms.
func (p platform) describeMismatch(availablePlatforms []string) error {
	return newError(CauseWrongPlatform, "wrong platform: the node is %s, and the image is for %.300q", p,
		strings.Join(slices.Compact(slices.Sorted(slices.Values(availablePlatforms))), ", "))
}
