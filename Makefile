.PHONY: demo test interop tools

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

tools:
	scripts/tools
