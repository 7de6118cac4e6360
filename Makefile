GOLANGCI_VERSION := v2.16.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PLATFORMS ?= linux/amd64 linux/arm64
COMMIT := $(shell git describe --always --abbrev=12 --dirty --exclude '*' 2>/dev/null)
RELEASE := $(shell git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null)
UNRELEASED = 0.0.$(or $(shell git rev-list --count HEAD 2>/dev/null),0)+$(subst -,.,$(or $(COMMIT),unknown))
STAMPED := github.com/heddle-scheduler/heddle/cmd/heddle/install
LDFLAGS := -X $(STAMPED).commit=$(COMMIT) -X $(STAMPED).release=$(RELEASE)
RELEASED_COMMIT := a84a814493fc
# The package that holds the version at RELEASED_COMMIT. The linker ignores -X for an unknown package.
RELEASED_STAMPED := github.com/heddle-scheduler/heddle/cluster/install
RELEASED_BINARY := .build/heddle-$(RELEASED_COMMIT)
COMPLETIONS := bash:bash-completion/completions/heddle zsh:zsh/site-functions/_heddle fish:fish/vendor_completions.d/heddle.fish

.PHONY: build demo install uninstall dist test test-install test-vm test-compat vm-tools race lint vet bench generate check-generated clean

build:
	CGO_ENABLED=0 go build -ldflags '$(LDFLAGS)' -o .build/heddle ./cmd/heddle

demo: build
	@cmd/heddle/demo.sh .build/heddle

install: build
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install .build/heddle "$(DESTDIR)$(PREFIX)/bin/heddle"
	@for c in $(COMPLETIONS); do \
		file="$(DESTDIR)$(PREFIX)/share/$${c#*:}"; \
		mkdir -p "$${file%/*}" && .build/heddle completion "$${c%:*}" >"$$file" || exit; \
	done
	@case ":$$PATH:" in *":$(PREFIX)/bin:"*) ;; *) echo "add $(PREFIX)/bin to your PATH";; esac

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/heddle" $(foreach c,$(COMPLETIONS),"$(DESTDIR)$(PREFIX)/share/$(lastword $(subst :, ,$(c)))")

dist: build
	@cmd/heddle/install/dist.sh dist '$(or $(RELEASE:v%=%),$(UNRELEASED))' '$(LDFLAGS)' $(PLATFORMS)

test: $(RELEASED_BINARY)
	go test ./...

test-install:
	go test -count 1 -timeout 30m ./testkit/failures -run TestInstalledBinary -install

# The upgrade test starts from this release. Without git's history it is skipped.
$(RELEASED_BINARY):
	@if git cat-file -e $(RELEASED_COMMIT) 2>/dev/null; then \
		source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $(RELEASED_COMMIT) | tar -x -C "$$source" && \
		go build -C "$$source" -ldflags '-X $(RELEASED_STAMPED).commit=$(RELEASED_COMMIT)' -o $(CURDIR)/$@ ./cmd/heddle; \
	fi

# make test-vm [VM_SUITES=bookworm]. Debian 12 has systemd 252 and Debian 13 has 257.
VM_SUITES ?= bookworm trixie
VM_IMAGES = $(VM_SUITES:%=$(CURDIR)/.build/vm/%)
VM_PACKAGES := qemu-system-x86 mmdebstrap genext2fs e2fsprogs debian-archive-keyring
test-vm: build $(VM_IMAGES:%=%/root.img) | vm-tools
	@cmd/heddle/install/dist.sh .build/vm/dist '$(UNRELEASED)' '$(LDFLAGS)' linux/amd64 >/dev/null
	PATH="$$PATH:/usr/sbin" go test -tags vm -v -count 1 -timeout 2h ./testkit/vm \
		-package $(CURDIR)/.build/vm/dist/*.deb -images '$(VM_IMAGES)'

$(CURDIR)/.build/vm/%/root.img: testkit/vm/build-image.sh testkit/vm/test-shell.service | vm-tools
	testkit/vm/build-image.sh $* $(@D)

vm-tools:
	@for package in $(VM_PACKAGES); do \
		dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || \
			{ echo "$$package is missing; run: sudo apt-get install $(VM_PACKAGES)" >&2; exit 1; }; \
	done

# make test-compat [RUN=TestDocumentedCommands] [SPARK_HOME=/opt/spark PYSPARK_PYTHON=python3]
SPARK_VERSION := 4.1.2
SPARK_PYTHON_VERSION := 3.12
SPARK_PREFIX := $(CURDIR)/.tools/spark-$(SPARK_VERSION)
ifeq ($(SPARK_HOME),)
SPARK_HOME := $(SPARK_PREFIX)/lib/python$(SPARK_PYTHON_VERSION)/site-packages/pyspark
PYSPARK_PYTHON := $(SPARK_PREFIX)/bin/python3
test-compat: | $(SPARK_PREFIX)/installed
endif
WORKFLOW_PACKAGES := dask-jobqueue=0.9.0 distributed=2026.8.0 submitit=1.5.4 parsl=2026.4.20 python=3.14
WORKFLOW_PREFIX := $(CURDIR)/.tools/workflows-$(firstword $(shell echo $(WORKFLOW_PACKAGES) | cksum))
DEBIAN_ROOTFS := $(if $(if $(RUN),$(findstring Image,$(RUN)),all),$(CURDIR)/.tools/debian-rootfs.tar)
test-compat: | $(WORKFLOW_PREFIX)/installed $(DEBIAN_ROOTFS)
	@for program in javac jar ip unshare mpicc.mpich mpicc.openmpi; do \
		command -v $$program >/dev/null || { echo "$$program is missing; see docs/testing.md" >&2; exit 1; }; \
	done
	go test -tags compat -v -count 1 -timeout 1h -run '$(RUN)' ./testkit/compat \
		-spark-home '$(abspath $(SPARK_HOME))' -python '$(or $(PYSPARK_PYTHON),python3)' \
		-workflow-prefix $(WORKFLOW_PREFIX) -debian-rootfs '$(DEBIAN_ROOTFS)'

$(CURDIR)/.tools/debian-rootfs.tar:
	@command -v mmdebstrap >/dev/null || { echo "mmdebstrap is missing; install it" >&2; exit 1; }
	testkit/compat/testdata/build-rootfs.sh $@

$(WORKFLOW_PREFIX)/installed:
	@command -v micromamba >/dev/null || { echo "micromamba is missing; install it" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge $(WORKFLOW_PACKAGES)
	touch $@

$(SPARK_PREFIX)/installed:
	@command -v micromamba >/dev/null || { echo "micromamba is missing; install it, or set SPARK_HOME" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge \
		pyspark=$(SPARK_VERSION) python=$(SPARK_PYTHON_VERSION)
	touch $@

# make test-slurm [RUN=OnSlurm/arrays] [REWRITE=1]. The packages are unpacked, not installed, so no service starts.
SLURM_ROOT := $(CURDIR)/.tools/slurm
SLURM_PACKAGES := slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin munge \
	mariadb-server-core
SSH_ROOT := $(CURDIR)/.tools/ssh
.PHONY: test-slurm bench-slurm bench-ssh
test-compat: $(if $(RUN),,test-slurm)
test-slurm: | $(SLURM_ROOT)/unpacked
	go test -tags compat -v -count 1 -timeout 30m -run '$(RUN)' ./testkit/compat/differential \
		-slurm-root $(SLURM_ROOT) -datadriven-quiet $(if $(REWRITE),-rewrite)

bench-slurm: | $(SLURM_ROOT)/unpacked
	go test -tags compat -run '^$$' -bench 'Slurm|Squeue' -benchtime 15x -timeout 30m ./testkit/compat/differential \
		-slurm-root $(SLURM_ROOT)

bench-ssh: | $(SSH_ROOT)/unpacked
	go test -tags compat -run '^$$' -bench SSH -benchtime 1x ./testkit/compat/differential -ssh-root $(SSH_ROOT)

$(SLURM_ROOT)/unpacked: PACKAGES := $(SLURM_PACKAGES)
$(SSH_ROOT)/unpacked: PACKAGES := openssh-server
$(SLURM_ROOT)/unpacked $(SSH_ROOT)/unpacked:
	rm -rf $(@D)
	mkdir -p $(@D)/archives
	cd $(@D)/archives && apt-get download $(PACKAGES) \
		$$(apt-get install --simulate --no-install-recommends $(PACKAGES) | awk '/^Inst/ {print $$2}')
	for archive in $(@D)/archives/*.deb; do dpkg-deb --extract $$archive $(@D) || exit; done
	touch $@

race:
	go test -race -short -timeout 40m ./...

vet:
	go vet -tags compat,vm ./...

lint: $(GOLANGCI)
	$(GOLANGCI) run --allow-parallel-runners ./...

$(GOLANGCI):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv .tools/golangci-lint $@

bench:
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m ./...

generate:
	cd messages/generate && go mod download && go run .

check-generated: generate
	git diff --exit-code -- '*.pb.go'

clean:
	rm -rf .build .tools dist

# make soak FOR=1h [FIRST=seed]
FOR ?= 10m
FIRST ?= $(shell date +%s)000000
.PHONY: soak
soak:
	go test ./testkit -run 'TestSimulation$$' -v -timeout 0 -soak $(FOR) -first $(FIRST)
