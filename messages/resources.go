package messages

import (
	"iter"
	"strings"
)

type (
	// Millicores is a CPU amount in thousandths of a core.
	Millicores int64
	// MiB is a memory amount in mebibytes.
	MiB int64
	// ResourceName is cpu, mem, gpu or the name of a custom resource.
	ResourceName string
)

// The resources that every cluster has.
const (
	CPU ResourceName = "cpu"
	Mem ResourceName = "mem"
	GPU ResourceName = "gpu"
)

// The units of CPU and memory amounts.
const (
	Core Millicores = 1000
	GiB  MiB        = 1024
)

// Combine applies op to each resource that is present in r or o.
func (r Resources) Combine(o Resources, op func(a, b int64) int64) Resources {
	return Resources{
		CPU:           Millicores(op(int64(r.CPU), int64(o.CPU))),
		Mem:           MiB(op(int64(r.Mem), int64(o.Mem))),
		GPU:           op(r.GPU, o.GPU),
		CustomAmounts: r.CustomAmounts.combine(o.CustomAmounts, op),
	}
}

// Add returns the element-wise sum.
func (r Resources) Add(o Resources) Resources {
	if !o.CustomAmounts.IsZero() {
		r.CustomAmounts = r.CustomAmounts.combine(o.CustomAmounts, func(a, b int64) int64 { return a + b })
	}
	return Resources{r.CPU + o.CPU, r.Mem + o.Mem, r.GPU + o.GPU, r.CustomAmounts}
}

// Sub returns the element-wise difference, which may be negative.
func (r Resources) Sub(o Resources) Resources {
	if !o.CustomAmounts.IsZero() {
		r.CustomAmounts = r.CustomAmounts.combine(o.CustomAmounts, func(a, b int64) int64 { return a - b })
	}
	return Resources{r.CPU - o.CPU, r.Mem - o.Mem, r.GPU - o.GPU, r.CustomAmounts}
}

// ExcessOver returns the element-wise difference r - o, clamped at zero.
func (r Resources) ExcessOver(o Resources) Resources { return r.Sub(o).Max(Resources{}) }

// Min returns the element-wise minimum.
func (r Resources) Min(o Resources) Resources {
	if r.CustomAmounts != o.CustomAmounts {
		r.CustomAmounts = r.CustomAmounts.combine(o.CustomAmounts, func(a, b int64) int64 { return min(a, b) })
	}
	return Resources{min(r.CPU, o.CPU), min(r.Mem, o.Mem), min(r.GPU, o.GPU), r.CustomAmounts}
}

// Max returns the element-wise maximum.
func (r Resources) Max(o Resources) Resources {
	if r.CustomAmounts != o.CustomAmounts {
		r.CustomAmounts = r.CustomAmounts.combine(o.CustomAmounts, func(a, b int64) int64 { return max(a, b) })
	}
	return Resources{max(r.CPU, o.CPU), max(r.Mem, o.Mem), max(r.GPU, o.GPU), r.CustomAmounts}
}

// Times multiplies each amount by n.
func (r Resources) Times(n int64) Resources {
	if !r.CustomAmounts.IsZero() {
		r.CustomAmounts = r.CustomAmounts.combine(CustomAmounts{}, func(a, _ int64) int64 { return a * n })
	}
	return Resources{r.CPU * Millicores(n), r.Mem * MiB(n), r.GPU * n, r.CustomAmounts}
}

// Map applies op to each amount.
func (r Resources) Map(op func(int64) int64) Resources {
	return r.Combine(Resources{}, func(a, _ int64) int64 { return op(a) })
}

// Fits reports whether r is within the free capacity. Resources of which r requires none are ignored.
func (r Resources) Fits(freeResources Resources) bool {
	if r.CPU > max(freeResources.CPU, 0) || r.Mem > max(freeResources.Mem, 0) || r.GPU > max(freeResources.GPU, 0) {
		return false
	}
	return r.CustomAmounts.IsZero() || r.CustomAmounts.fitsIn(freeResources.CustomAmounts)
}

// IsZero reports whether every amount is zero.
func (r Resources) IsZero() bool { return r == Resources{} }

// Get returns the amount of the named resource.
func (r Resources) Get(name ResourceName) int64 {
	switch name {
	case CPU:
		return int64(r.CPU)
	case Mem:
		return int64(r.Mem)
	case GPU:
		return r.GPU
	}
	return r.CustomAmounts.getAmount(name)
}

// With returns r with one amount replaced. The name must have passed CheckName.
func (r Resources) With(name ResourceName, amount int64) Resources {
	switch name {
	case CPU:
		r.CPU = Millicores(amount)
	case Mem:
		r.Mem = MiB(amount)
	case GPU:
		r.GPU = amount
	default:
		return r.Add(Resources{CustomAmounts: internAmounts(appendAmount(nil, name, amount-r.Get(name)))})
	}
	return r
}

// All yields the amounts that are not zero.
func (r Resources) All() iter.Seq2[ResourceName, int64] {
	return func(yield func(ResourceName, int64) bool) {
		if r.CPU != 0 && !yield(CPU, int64(r.CPU)) || r.Mem != 0 && !yield(Mem, int64(r.Mem)) || r.GPU != 0 && !yield(GPU, r.GPU) {
			return
		}
		r.CustomAmounts.forEachAmount(yield)
	}
}

func (r Resources) String() string {
	var parts []string
	for name, amount := range r.All() {
		parts = append(parts, string(name)+"="+FormatAmount(name, amount))
	}
	if parts == nil {
		return "none"
	}
	return strings.Join(parts, " ")
}

// Accrue adds the usage of amount over the duration d.
func (s *ResourceSeconds) Accrue(amount Resources, d Duration) {
	s.Core += float64(amount.CPU) / float64(Core) * d.Seconds()
	s.GiB += float64(amount.Mem) / float64(GiB) * d.Seconds()
	s.GPU += float64(amount.GPU) * d.Seconds()
}
