// Package vm tests the Debian package under real systemd and cgroups version 2, in QEMU guests that
// have no network interface. Its tests have the build tag vm; run them with `make test-vm`.
package vm
