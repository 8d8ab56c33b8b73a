GOLANGCI_VERSION := 2.12.2
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
PLATFORMS := linux/arm darwin/arm64
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice
NFPM_VERSION := 2.48.0
OWN_NFPM := $(CACHE)/nfpm-$(NFPM_VERSION)/nfpm
NFPM ?= $(OWN_NFPM)

# Sluice needs no cgo, but the race detector does. Both settings also let the targets share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

END_TO_END := sluice/tests sluice/tests/access sluice/tests/console sluice/tests/contract
UNITS = $(filter-out $(END_TO_END),$(shell go list ./...))
SWEEPS := sluice/buffer sluice/egress sluice/routing/stage sluice/tests/sim

.PHONY: build dist nfpm setup test-tools test test-arm soak fuzz lint cross bench picture golangci-version

# One static binary, in bin/.
build:
	go build -o bin/sluice ./cmd/sluice

# Archives, .deb and .rpm packages and their checksums, in DIST. VERSION is from git unless it is set.
ARCHES ?= amd64 arm64 arm
DIST ?= dist
MAINTAINER ?= Sluice
dist: nfpm
	NFPM="$(NFPM)" ARCHES="$(ARCHES)" DIST="$(DIST)" MAINTAINER="$(MAINTAINER)" deploy/package/build

nfpm: $(filter $(OWN_NFPM),$(NFPM))
$(OWN_NFPM):
	GOBIN="$(@D)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)

# The brokers, clients and tools that the tests run against. nfpm compiles while the rest downloads.
setup:
	@$(MAKE) --no-print-directory -j2 nfpm test-tools
test-tools:
	tests/setup

# RACE=1 puts the packages' own tests under the race detector. That is ten times slower, so
# the sweeps of seeds and faults take a sample there, and run whole without it. The
# end-to-end tests run the binary as it is shipped, a package at a time, since each
# keeps two cores busy with its brokers. The timers of a synctest bubble share one context
# of the race detector, which crashes if two fire at once: hence -cpu 1.
test: setup
ifdef RACE
	CGO_ENABLED=1 go test -race -short -cpu 1 $(TESTFLAGS) $(UNITS)
endif
	go test $(TESTFLAGS) $(if $(RACE),$(SWEEPS),$(UNITS))
	go test -p 1 -parallel 3 -timeout 40m $(TESTFLAGS) $(END_TO_END)

# The buffer's tests on a 32-bit machine.
test-arm:
	GOOS=linux GOARCH=arm go test -exec qemu-arm -short ./buffer/...

# SOAKFLAGS goes to the soak program, as in: make soak SOAKFLAGS="-seeds 1000 -duration 5m"
soak:
	go run ./tests/soak $(SOAKFLAGS)

# Runs every fuzz target in turn, for FUZZTIME each.
FUZZTIME ?= 5m
fuzz:
	@failed=; for target in $$(grep -rEo --include='*_test.go' '^func Fuzz\w+' . | sed 's/:func /:/' | sort); do \
		echo "$$target"; \
		go test -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s "$$(dirname "$${target%:*}")" || failed="$$failed $$target"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed:$$failed"; exit 1; }

# The linter's cache holds the paths of the checkout that filled it. From another checkout
# it then fails to see which files are generated, so each has a cache of its own.
lint: export GOLANGCI_LINT_CACHE := $(CACHE)/lint$(CURDIR)
lint:
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	npm run --silent --prefix gateway/admin/console lint
	shellcheck $$(grep -rlx --exclude-dir=node_modules '#!/bin/sh' .ci deploy tests)

# Checks that the code builds for 32 bits and for macOS. The heavy clients, which take
# minutes to compile, are left out.
cross:
	@set -e; for platform in $(PLATFORMS); do \
		echo "$$platform"; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -tags small -o /dev/null ./cmd/sluice; \
	done

# Rewrites the figures in docs/. BENCHFLAGS goes to the program, as in: make bench BENCHFLAGS="-print ingest"
bench: setup
	tests/bench/setup
	go run ./tests/bench $(BENCHFLAGS)

# Makes the README's picture of the console again, and leaves others of every page in bin/pictures.
picture:
	go test -count=1 ./tests/console -run Pictures -pictures $(CURDIR)/bin/pictures
	cp bin/pictures/readme.png docs/console.png

golangci-version:
	@echo $(GOLANGCI_VERSION)
