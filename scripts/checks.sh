# What scripts/release-check and scripts/check-dist share.

repo=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
export CARGO_HOME="${CARGO_HOME:-$HOME/.cargo}" RUSTUP_HOME="${RUSTUP_HOME:-$HOME/.rustup}"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$repo/target}" CHECKPOINT_DISABLE=1 NO_PROXY=127.0.0.1
unset TF_CLI_CONFIG_FILE

step() { printf '\n== %s\n' "$*"; }

# The first block of that language in a page of the manual, which is the one in the folder $manual.
manual=$repo
block() { awk -v start="\`\`\`$2" '$0 == start { on = 1; next } on && $0 == "```" { exit } on' "$manual/$1"; }

# Runs the README's first configuration on both CLIs, with the programs in $1 and no CLI configuration.
# The provider must be in the default mirror of the home folder $2.
main_job() {
  for cli in terraform tofu; do
    work=$(mktemp -d "$scratch/work.XXXXXX")
    block README.md terraform >"$work/main.tf"
    (
      cd "$work"
      export HOME="$2" PATH="$1:$repo/.tools/bin:$PATH" TF_VAR_token=a-secret-for-the-release-check
      $cli init >/dev/null
      davkeep run --root "$work.files" -- $cli apply -auto-approve -no-color | grep '^Apply complete'
      [ "$(cat "$work.files/app/token")" = "$TF_VAR_token" ]
      davkeep-leaks . --secret-file "$work.files/app/token"
      davkeep-test --cli $cli
    )
  done
}

# Applies the README's first configuration with the provider $1. Then it installs the one among the
# programs in $2 over it, and expects `init -upgrade` to take that, and the plan to be empty.
upgrade_job() {
  for cli in terraform tofu; do
    work=$(mktemp -d "$scratch/upgrade.XXXXXX")
    block README.md terraform >"$work/main.tf"
    (
      cd "$work"
      export HOME="$work.home" PATH="$2:$repo/.tools/bin:$PATH" TF_VAR_token=a-secret-for-the-release-check
      "$1" install >/dev/null
      $cli init >/dev/null
      davkeep run --root "$work.files" -- sh -ec '
        $0 apply -auto-approve >/dev/null
        terraform-provider-remotefs install >/dev/null
        $0 init -upgrade >/dev/null
        $0 plan -detailed-exitcode -no-color >plan.txt || { cat plan.txt; exit 1; }' $cli
      grep "version *= \"$(terraform-provider-remotefs --version | cut -d ' ' -f 2)\"" .terraform.lock.hcl
    )
  done
}

# Each example in $manual that the provider $1 accepts must be valid for the provider $2 too.
examples_job() {
  for example in "$manual"/examples/*/; do
    is_valid "$1" "$example" >/dev/null 2>&1 || continue
    echo "$example"
    is_valid "$2" "$example"
    has_checked_one=yes
  done
  [ "${has_checked_one-}" ]
}

is_valid() (
  work=$(mktemp -d "$scratch/example.XXXXXX")
  cp -R "$2" "$work/module" && cd "$work/module" || exit
  export HOME="$work" PATH="$repo/.tools/bin:$PATH"
  "$1" install >/dev/null &&
    terraform init -plugin-dir "$work/.terraform.d/plugins" -plugin-dir "$repo/.tools/plugins" >/dev/null &&
    terraform validate -no-color
)
