# Everything is built as the caller, under target/. Only the lab runs as root.
override CARGO_TARGET_DIR := $(CURDIR)/target
export CARGO_TARGET_DIR

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

HELM := target/tools/bin/helm
LAB := $(if $(filter 0,$(shell id -u)),,sudo) target/release/lab

# Links program $2 of package $1 statically. Only the last step differs from an ordinary build, which writes the
# same file, so the result is copied aside; pack.sh refuses a program that is not static.
define static
cargo rustc --release -p $1 --bin $2 -- -C target-feature=+crt-static
install -D target/release/$2 target/image/bin/$2
endef

.PHONY: viewers guest test-guest test-upgrade test-first-use audit
.PHONY: help demo test scenarios bench soak simulate image manifests print-manifests lab tools

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: lab image ## Watch a power loss, a pulled cable and a short outage
	$(LAB) demo

test: lab image guest viewers ## Run every test; ONLY=text runs those with the text in their name
	cargo test --release --workspace -- $(ONLY)
	$(LAB) test $(ONLY)

scenarios: lab image guest viewers ## Run the lab's scenarios alone; takes ONLY too
	$(LAB) test $(ONLY)

test-guest: lab image guest ## Test the gate on each kind of storage, and the watchdog, in emulated machines
	$(LAB) test --ignored --test-threads $$(nproc) $(or $(ONLY),guest_)

test-upgrade: lab image ## Upgrade from the previous release, which is built from git history
	tests/lab/previous-release.sh target/previous
	$(LAB) test --ignored upgrade::

test-first-use: lab image ## Install from a git URL, a packaged chart and the image archive, and clear a node
	tests/lab/first-use.sh $(LAB) test --ignored first_use::

audit: ## Check the dependencies against RustSec's advisories; needs github.com
	@tests/lab/setup.sh cargo-deny target/tools/cargo-deny
	target/tools/cargo-deny/bin/cargo-deny --locked check advisories

bench: lab image ## Measure speed and cost beside their baselines; writes target/bench.md and target/bench.svg
	$(LAB) bench

soak: lab image ## Run a cluster for an hour under packet loss, CPU pressure and pod churn
	$(LAB) bench --only soak

simulate: ## Run a million seeds of the simulator
	cargo run --release -p coroner-sim --bin simulate -- --seeds 1000000

image: ## Write target/image/coroner.tar, tagged coroner:dev
	$(call static,coroner,coroner)
	$(call static,coroner-agent,coroner-agent)
	deploy/image/pack.sh target/image/coroner.tar coroner:dev target/image/bin/coroner target/image/bin/coroner-agent

manifests: tools ## Render deploy/manifests/coroner.yaml from the chart
	$(MAKE) --silent print-manifests >target/coroner.yaml
	install -D -m 644 target/coroner.yaml deploy/manifests/coroner.yaml

print-manifests:
	@printf '%s\n' '# Rendered from deploy/chart by `make manifests`.' 'apiVersion: v1' 'kind: Namespace' 'metadata:' \
	  '  name: coroner' '  labels:' '    pod-security.kubernetes.io/enforce: privileged' '    coroner.dev/keep: "true"'
	@$(HELM) template coroner deploy/chart -n coroner --no-hooks

lab: tools ## Build target/release/lab, and install what it needs
	$(call static,coroner-lab,workload)
	deploy/image/pack.sh target/image/workload.tar lab.test/workload:1 target/image/bin/workload
	cargo build --release -p coroner-lab --bin lab

guest:
	@tests/lab/setup-guest.sh target/tools/guest

# What the status page and the API's description are tested with.
viewers:
	@tests/lab/setup.sh packages chromium
	@tests/lab/setup.sh openapi target/tools/openapi

tools:
	@tests/lab/setup.sh packages
	@tests/lab/setup.sh tools target/tools
	@tests/lab/setup.sh prometheus target/tools/prometheus
	@tests/lab/setup.sh postgres target/tools/postgres
