.PHONY: demo test tools

# Applies examples/secrets to a throwaway server.
demo:
	scripts/tools terraform random
	cargo build --locked --workspace
	scripts/demo

# Every test that needs no system package.
test: tools
	cargo test --locked --workspace

tools:
	scripts/tools
