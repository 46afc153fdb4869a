.PHONY: demo test interop soak bench vm dist release-check tools

# The tests start thousands of short Terraform commands. Each takes a third less CPU if Go collects garbage less often.
test interop soak: export GOGC = 400

# Tests examples/secrets against a throwaway server.
demo:
	scripts/tools terraform random
	cargo build --locked --workspace --bin davkeep-test --bin terraform-provider-remotefs
	DAVKEEP_MIRROR=.tools/plugins $${CARGO_TARGET_DIR:-target}/debug/davkeep-test examples/secrets --cli .tools/bin/terraform

# Every test that needs neither root nor a system package. The oldest Terraform is left to `make interop`.
test: tools
	cargo test --locked --workspace -- --skip ::terraform_1_11

# The tests that need other people's programs, root, or gigabytes of disk. They are the ignored ones.
interop: tools
	scripts/system-packages
	scripts/tools rclone weed caddy terraform-1.9 postgres postgresql
	scripts/vm-tools qemu diskless
	cargo test --locked --workspace --lib --test e2e -- --ignored --skip ::slow:: --skip ::static_ --skip ::terraform_1_11
	cargo test --locked --workspace --test e2e -- --include-ignored ::terraform_1_11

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

# Measures the static programs of `make dist`, on Linux. ONLY="GET PUT" runs the rows whose names hold one of those words,
# and leaves the docs alone unless WRITE=1. One row needs the provider of 0.1, which is built once.
bench: tools
	scripts/system-packages
	scripts/tools rclone
	old=$$(scripts/old-release 17ecaf7) && \
	built=$$(scripts/cross linux_$$(dpkg --print-architecture) davkeep terraform-provider-remotefs davkeep-test davkeep-bench) && \
	DAVKEEP_OLD_PROVIDER=$$old/terraform-provider-remotefs DAVKEEP_BINARIES=$$built $$built/davkeep-bench $(if $(WRITE),--write) $(ONLY)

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
