RELEASE  := $(shell cat VERSION)
VERSION  ?= $(RELEASE)
REVISION ?= $(shell git rev-parse HEAD 2>/dev/null)
BRANCH   ?= $(shell git rev-parse --abbrev-ref HEAD 2>/dev/null)
# The commit's date, not the clock's, so that a commit always builds the same binary.
DATE     ?= $(shell TZ=UTC git log -1 --format=%cd --date=format-local:%Y%m%d-%H:%M:%S 2>/dev/null)

STAMP   := github.com/prometheus/common/version
LDFLAGS  = -s -w -X $(STAMP).Version=$(VERSION) -X $(STAMP).Revision=$(REVISION) \
           -X $(STAMP).Branch=$(BRANCH) -X $(STAMP).BuildDate=$(DATE)

LAB_KUBERNETES_VERSION ?= 1.34.3
RECORDED  := $(shell cat tools/stockgen/versions)
STOCK     ?= $(RECORDED)
MATRIX    ?= 1.20.3 1.25.3 1.29.4 1.32.3 $(lastword $(RECORDED))
LAB_TOOLS := etcd kubectl kubernetes@$(LAB_KUBERNETES_VERSION)

PREFIX    ?= /usr/local
IMAGE     ?= kube-auth-exporter:$(RELEASE)
DIST      ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
BINARY    ?= bin/kube-auth-exporter
SOAK      ?= 20m
FUZZ      ?= 1m

E2E_PACKAGES ?= ./e2e/...

.PHONY: build install dist image image-test lint unit race e2e golden e2e-matrix e2e-upgrade sweep trials bench soak fuzz test generate generate-stock demo

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o '$(BINARY)' ./cmd/kube-auth-exporter

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 0755 '$(BINARY)' '$(DESTDIR)$(PREFIX)/bin/kube-auth-exporter'

dist:
	@scripts/tools.sh goreleaser syft
	REVISION='$(REVISION)' DATE='$(DATE)' scripts/dist.sh '$(DIST)' '$(VERSION)' $(PLATFORMS)

image:
	scripts/image.sh '$(IMAGE)' VERSION='$(VERSION)' REVISION='$(REVISION)' DATE='$(DATE)' $(if $(BUILDER),BUILDER='$(BUILDER)')

image-test:
	scripts/image-test.sh

# The compiler, the linters and the unit tests run faster with more memory.
lint unit race: export GOGC = 400

# A shared cache would hold findings under another clone's paths, whose //nolint is lost once that clone is deleted.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint:
	@scripts/tools.sh golangci-lint actionlint
	.tools/bin/actionlint .github/workflows/*.yaml
	.tools/bin/golangci-lint run --allow-parallel-runners ./...
	go vet -tags e2e,measure,sweep,upgrade ./...
	cd dashboards && ../.tools/bin/golangci-lint run --allow-parallel-runners ./... && go vet ./...

# -count=1: Go's test cache cannot see what git reads. -vet=off: lint runs go vet.
# The scenarios take longest, so they start first. -p: many tests only wait for a timeout.
unit:
	go test -vet=off -p 6 ./internal/scenario ./...
	go test -vet=off -count=1 ./tools/release
	cd dashboards && go test -vet=off ./...

# These packages share state between goroutines.
CONCURRENT := access check/... cluster engine host kube/... parallel server
race:
	GORACE=atexit_sleep_ms=0 go test -vet=off -p 4 -race $(addprefix ./internal/,$(CONCURRENT))

# -count=1: Go's test cache cannot see that the exporter's binary has changed.
# -parallel: every scenario starts, and they take turns by themselves, the longest first.
e2e:
	@scripts/tools.sh $(LAB_TOOLS) kubernetes@1.34.3 kubernetes@1.33.4 kubernetes@1.20.3 promtool prometheus \
		alertmanager helm chromium coredns metrics-server bwrap goreleaser syft
	go test -vet=off -tags e2e -count=1 -parallel 100 -timeout 45m $(E2E_PACKAGES) $(E2E_FLAGS)

# Only the package e2e knows the flag.
golden:
	@$(MAKE) --no-print-directory e2e E2E_PACKAGES='./e2e -update'

# These scenarios and the other packages are the same whatever the lab's version, so only e2e runs them.
SAME_ON_ALL := TestAlertRules|TestAnUpgradeIsForeseen|TestDiffAcrossAnUpgrade|TestFeatureGatesTakeRulesAway|TestRealPrograms|TestRefusalsAreRead
e2e-matrix: e2e-upgrade
	@status=0; for version in $(MATRIX); do \
		echo "Kubernetes $$version"; \
		$(MAKE) --no-print-directory e2e LAB_KUBERNETES_VERSION=$$version E2E_PACKAGES="./e2e -skip '$(SAME_ON_ALL)'" || status=1; \
	done; exit $$status

e2e-upgrade:
	@scripts/tools.sh etcd kubectl helm $(addprefix kubernetes@,$(RECORDED))
	go test -tags e2e,upgrade -count=1 -parallel 100 -timeout 45m -run '^Test(Upgrade|VersionChanges)' ./e2e $(E2E_FLAGS)

test: build lint unit race e2e

sweep:
	@scripts/tools.sh $(LAB_TOOLS)
	go test -tags e2e,sweep -count=1 -timeout 30m -v -run '^TestSweep' ./e2e $(E2E_FLAGS)

# Prints how preflight fares on real releases, which are not part of this repository.
trials:
	go test -tags measure -count=1 -run '^TestPreflightTrials' ./internal/scenario -v

# BENCH=Fleet runs one measurement.
bench:
	@scripts/tools.sh $(LAB_TOOLS) prometheus alertmanager
	LAB_DEFAULT_RUNTIME=1 go test -tags e2e,measure -count=1 -timeout 2h -v -run '^TestBench$(BENCH)' ./e2e ./internal/scenario

soak:
	@scripts/tools.sh $(LAB_TOOLS)
	LAB_DEFAULT_RUNTIME=1 go test -tags e2e,measure -count=1 -timeout 0 -v -run '^TestSoak' ./e2e -soak=$(SOAK)

fuzz:
	scripts/fuzz.sh $(FUZZ)

generate:
	@scripts/tools.sh helm
	sed -i -E 's/^(version|appVersion): .*/\1: $(RELEASE)/' deploy/helm/kube-auth-exporter/Chart.yaml
	go generate ./...
	cd dashboards && go run .
	scripts/manifests.sh > deploy/manifests/kube-auth-exporter.yaml

# Starts two API servers for each version. STOCK=1.38.0 adds that minor, or records it again.
generate-stock:
	@scripts/tools.sh etcd kubectl $(addprefix kubernetes@,$(STOCK))
	go run -tags e2e ./tools/stockgen $(STOCK)

demo:
	@scripts/tools.sh $(LAB_TOOLS)
	go run -tags e2e ./e2e/demo $(if $(filter 1,$(KEEP)),-keep)
