.PHONY: demo test interop soak bench dist macos-check release-check tools

# Applies examples/secrets to a throwaway server.
demo:
	scripts/tools terraform random
	cargo build --locked --workspace
	scripts/demo

# Every test that needs no system package.
test: tools
	cargo test --locked --workspace

# The tests against other people's programs. They are the ignored ones.
interop: tools
	scripts/system-packages
	scripts/tools rclone weed caddy
	cargo test --locked --workspace --test e2e -- --ignored

# The model-based test for longer, from a new seed each time. Give SEED to repeat a run.
CASES ?= 200
SEED ?= $(shell date +%s)
soak: tools
	DAVKEEP_CASES=$(CASES) DAVKEEP_SEED=$(SEED) cargo test --locked --workspace --test e2e model::

# ONLY="GET PUT" runs the rows whose names hold one of those words, and leaves the docs alone.
bench: tools
	scripts/system-packages
	scripts/tools rclone
	cargo build --locked --release --workspace
	cargo run --locked --release --bin davkeep-bench -- $(ONLY)

dist:
	scripts/dist

macos-check:
	scripts/macos-check

# Installs, archives and packages, and runs the main job with each. Too slow for CI.
release-check: tools
	scripts/release-check

tools:
	scripts/tools
