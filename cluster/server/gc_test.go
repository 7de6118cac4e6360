package server

import "testing"

func TestGCPercentAllowsMinimumGarbage(t *testing.T) {
	for liveMiB, expected := range map[int64]int{8: 800, 128: 200, 512: 100} {
		if actual := computeGCPercent(liveMiB << 20); actual != expected {
			t.Errorf("computeGCPercent(%d MiB) = %d, expected %d", liveMiB, actual, expected)
		}
	}
}

func TestMemoryLimitFollowsClusterAndMachine(t *testing.T) {
	for _, c := range []struct {
		requiredMiB, machineMiB int64
		nodeCount               int
		expectedMiB             int64
	}{
		{100, 0, 10, 1850},
		{1800, 65536, 20_000, 1850},
		{1800, 65536, 100_000, 9250},
		{1800, 8192, 100_000, 6144},
		{2850, 65536, 10, 3850},
		{100, 1024, 10, 768},
		{900, 1024, 10, 900},
	} {
		if actual := computeMemoryLimit(c.requiredMiB<<20, c.machineMiB<<20, c.nodeCount) >> 20; actual != c.expectedMiB {
			t.Errorf("computeMemoryLimit(%+v) = %d MiB", c, actual)
		}
	}
}
