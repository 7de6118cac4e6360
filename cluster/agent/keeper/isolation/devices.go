//go:build linux

package isolation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// DeviceSet is a set of character devices, as sorted MAJOR:MINOR words. It is a string so that Limits is comparable.
type DeviceSet string

const deviceNumberFormat = "%d:%d"

// NewDeviceSet returns the set of numbers, which may contain duplicates.
func NewDeviceSet(numbers []messages.DeviceNumber) DeviceSet {
	words := make([]string, len(numbers))
	for index, number := range numbers {
		words[index] = fmt.Sprintf(deviceNumberFormat, number.Major, number.Minor)
	}
	slices.Sort(words)
	return DeviceSet(strings.Join(slices.Compact(words), " "))
}

func (s DeviceSet) listNumbers() (numbers []messages.DeviceNumber) {
	for word := range strings.FieldsSeq(string(s)) {
		var number messages.DeviceNumber
		_, _ = fmt.Sscanf(word, deviceNumberFormat, &number.Major, &number.Minor) // NewDeviceSet has formatted the word.
		numbers = append(numbers, number)
	}
	return numbers
}

// CheckDeviceDenial returns an error if i cannot enforce Limits.DeniedDevices, which requires cgroups and root.
func CheckDeviceDenial(i Isolation) error {
	tree, hasCgroups := i.(*cgroupTree)
	if !hasCgroups {
		return errors.New("the tasks do not run in cgroups")
	}
	g, err := tree.acquireCgroup()
	defer g.remove()
	if err != nil {
		return err
	}
	g.deniedDevices = NewDeviceSet([]messages.DeviceNumber{{}})
	return tree.version.denyDevices(g)
}
