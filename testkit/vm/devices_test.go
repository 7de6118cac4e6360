//go:build vm

package vm

import "fmt"

// installPlaceholderGPUs creates two device files without a driver, whose minor numbers are the reverse of their
// indices, and an image with a shell. Opening such a file fails with EPERM if it is denied, and otherwise with ENXIO.
const installPlaceholderGPUs = `mknod -m 666 /dev/nvidia0 c 195 0; mknod -m 666 /dev/nvidia1 c 195 1
cat >/usr/local/bin/nvidia-smi <<'END'
#!/bin/sh
[ "$1" != -L ] || exec printf 'GPU 0: T4 (UUID: GPU-a)\nGPU 1: T4 (UUID: GPU-b)\n'
printf '<log>'; printf '<gpu><uuid>GPU-%s</uuid><minor_number>%s</minor_number></gpu>' a 1 b 0; echo '</log>'
END
chmod 755 /usr/local/bin/nvidia-smi
mkdir -p /etc/cdi /srv/image; cd /srv/image
cat >/etc/cdi/gpus.json <<'END'
{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [
  {"name": "GPU-a", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia1"}]}},
  {"name": "GPU-b", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0"}]}}]}
END
tar -chf layer.tar /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*')
printf '{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
	$(sha256sum layer.tar | cut -c 1-64) >config.json
echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' >manifest.json
tar -cf shell.tar manifest.json config.json layer.tar; chmod -R a+rX .`

// listAllowedGPUs prints CUDA_VISIBLE_DEVICES, and the minor number of each placeholder that is not denied.
const listAllowedGPUs = `printf '[%s]' "$CUDA_VISIBLE_DEVICES"; for minor in 0 1; do
case $( (: </dev/nvidia$minor) 2>&1) in
*'No such device'*) printf ' %s' $minor;; *'not permitted'*) ;; *) printf ' unexpected';; esac; done`

// testDevices verifies that the BPF filter denies the other GPUs to tasks, to steps and in images.
func testDevices(g *guest) {
	g.run("insmod $(find /opt -name 'overlay.ko*')")
	g.run("%s", installPlaceholderGPUs)
	g.startSecondAgent("heddle systemd agent " + secondAgentFlags + " | grep -v EnvironmentFile")
	const placement = "--prefer-host n2 --strict-locality "
	script := quoteForShell(listAllowedGPUs)
	assertAllowedGPUs := func(flags, expected string) {
		g.t.Helper()
		g.assertOutput(fmt.Sprintf("%s run --no-stdin --scratch --cpu 0.1 %s -- sh -c %s", heddle, placement+flags, script),
			expected)
	}
	assertAllowedGPUs("", "[]")
	assertAllowedGPUs("--gpu 2", "[0,1] 0 1")
	firstJob, _ := g.startJob(placement+"--gpu 1", waitForRelease)
	g.assertOutput(fmt.Sprintf("%s exec %s -- sh -c %s", heddle, firstJob.id, script), "[0] 1")
	assertAllowedGPUs("--gpu 1", "[0] 0")
	const image = "--image docker-archive:/srv/image/shell.tar --mount /dev/nvidia1 "
	assertAllowedGPUs(image+"--gpu 1", "[0] 0")
	g.assertSuccess(firstJob)
	g.stopSecondAgent()
	g.run("rm -r /dev/nvidia0 /dev/nvidia1 /usr/local/bin/nvidia-smi /etc/cdi /srv/image")
}
