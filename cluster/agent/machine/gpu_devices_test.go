package machine

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestGPUDeviceNumbers(t *testing.T) {
	formatGPU := func(uuid, minor, instances string) string {
		return fmt.Sprintf("<gpu><uuid>%s</uuid><minor_number>%s</minor_number><mig_devices>%s</mig_devices></gpu>",
			uuid, minor, instances)
	}
	formatInstance := func(gpuInstance int) string {
		return fmt.Sprintf("<mig_device><gpu_instance_id>%d</gpu_instance_id>"+
			"<compute_instance_id>0</compute_instance_id></mig_device>", gpuInstance)
	}
	files := []messages.DeviceNumber{{Major: 195}, {Major: 195, Minor: 4}, {Major: 195, Minor: 7}}
	for _, test := range []struct {
		listing, report string
		files           []messages.DeviceNumber
		expected        string
	}{
		{
			plainListing, formatGPU("GPU-aa11", "2", "") + formatGPU("GPU-ab22", "0", "") + formatGPU("GPU-cc33", "1", ""),
			files, "0=195:2 1=195:0 2=195:1",
		},
		{plainListing, "", files, "0=195:0 1=195:4 2=195:7"},
		{plainListing, formatGPU("GPU-aa11", "N/A", ""), nil, ""},
		{
			migListing, formatGPU("GPU-8f00", "1", formatInstance(2)+formatInstance(9)) + formatGPU("GPU-9a00", "0", "None"),
			nil, "MIG-2c00=195:1,237:156,237:157 MIG-3d00=195:1,237:219,237:220 GPU-9a00=195:0",
		},
	} {
		catalog := deviceCatalog{
			fileNumbers: test.files, driverMajors: "Character devices:\n195 nvidia\n237 nvidia-caps\n",
			capabilityMinors: "config 1\ngpu0/gi2/access 21\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n" +
				"gpu1/gi9/access 219\ngpu1/gi9/ci0/access 220\n",
		}
		if err := xml.Unmarshal([]byte("<nvidia_smi_log>"+test.report+"</nvidia_smi_log>"), &catalog.report); err != nil {
			t.Fatal(err)
		}
		var entries []string
		for _, device := range catalog.listDevices(parseGPUList(test.listing)) {
			var numbers []string
			for _, number := range device.DeviceNumbers {
				numbers = append(numbers, fmt.Sprintf("%d:%d", number.Major, number.Minor))
			}
			entries = append(entries, device.Name+"="+strings.Join(numbers, ","))
		}
		if actual := strings.Join(entries, " "); actual != test.expected {
			t.Errorf("the devices for the report %q are %q, expected %q", test.report, actual, test.expected)
		}
	}
}
