.PHONY: demo test interop soak bench vm dist release-check tools

# Applies examples/secrets to a throwaway server.
demo:
	scripts/tools terraform random
	cargo build --locked --workspace --bin davkeep --bin terraform-provider-remotefs
	scripts/demo

# Every test that needs neither root nor a system package.
test: tools
	cargo test --locked --workspace

# The tests that need other people's programs, root, or gigabytes of disk. They are the ignored ones.
interop: tools
	scripts/system-packages
	scripts/tools rclone weed caddy terraform-1.9 postgres postgresql
	scripts/vm-tools qemu diskless
	cargo test --locked --workspace --lib --test e2e -- --ignored --skip ::slow::

# The crash test and the model-based tests for longer, from a new seed each time. Give SEED to repeat a run.
KILLS ?= 10000
CASES ?= 200
STEPS ?= 10000
SEED ?= $(shell date +%s)
soak: tools
	scripts/system-packages
	DAVKEEP_KILLS=$(KILLS) DAVKEEP_SEED=$(SEED) cargo test --locked --workspace --test e2e -- --nocapture server::crash_model::
	DAVKEEP_CASES=$(CASES) DAVKEEP_SEED=$(SEED) cargo test --locked --workspace --test e2e -- --include-ignored --nocapture provider::model::
	DAVKEEP_STEPS=$(STEPS) DAVKEEP_SEED=$(SEED) cargo test --locked --workspace --test e2e -- --include-ignored --nocapture hosts::model:: ::slow::

# ONLY="GET PUT" runs the rows whose names hold one of those words, and leaves the docs alone.
# WRITE=1 updates those rows in the docs. One row needs the provider of 0.1, which is built once.
bench: tools
	scripts/system-packages
	scripts/tools rclone
	old=$$(scripts/old-provider 17ecaf7) && cargo build --locked --release --workspace && \
	DAVKEEP_OLD_PROVIDER=$$old cargo run --locked --release --bin davkeep-bench -- $(if $(WRITE),--write) $(ONLY)

# Takes a real guest through examples/fleet, under QEMU. This is too slow for CI.
vm: tools
	scripts/vm-tools
	built=$$(scripts/cross linux_amd64 davkeep) && DAVKEEP_STATIC=$$built/davkeep cargo test --locked --workspace --test vm -- --nocapture

# The release files for every platform, in dist/.
dist:
	scripts/dist

# Compares the version with the last release, and runs that release's examples. Then it installs, upgrades,
# archives and packages, and runs the main job with each, and then `make vm`. This is too slow for CI.
release-check:
	scripts/release-check

tools:
	scripts/tools
