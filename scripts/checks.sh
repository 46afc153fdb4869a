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

# Sets up a server, a state and a watching host with the programs in $1. Then it follows the changelog
# to those in $2: the server, the provider, and the agent. After each step a new secret must arrive.
upgrade_job() {
  for cli in terraform tofu; do
    (upgrade_with $cli "$1" "$2")
  done
}

upgrade_with() {
  cli=$1 old=$2 new=$3 server= agent=
  cd "$(mktemp -d "$scratch/upgrade.XXXXXX")"
  trap 'kill $server $agent' EXIT
  export HOME="$PWD/home" PATH="$repo/.tools/bin:$PATH" DAVKEEP_STATE="$PWD/state" TF_VAR_token=the-first-secret
  block README.md terraform >main.tf
  printf '[[allow]]\nwho = "cert:host"\npath = "/"\naccess = "read"\n' >davkeep.toml
  within_a_minute() { timeout 60 sh -c "until $1; do sleep 0.1; done"; }
  serve() {
    "$1/davkeep" serve --config davkeep.toml --listen "$2" --boot-listen 127.0.0.1:0 --ready-file ready.json >>log 2>&1 &
    server=$!
    within_a_minute '[ -e ready.json ]'
    eval "$("$1/davkeep" env)"
  }
  watch() {
    "$1/davkeep" pull /app/ pulled --identity identity --watch --exec 'cat pulled/token >>reloads; echo >>reloads' >>log 2>&1 &
    agent=$!
  }
  deliver() {
    TF_VAR_token=$1
    $cli apply -auto-approve >/dev/null
    within_a_minute "grep -qsx $1 reloads"
  }

  serve "$old" 127.0.0.1:0
  "$old/davkeep" cert invite host | "$old/davkeep" enroll --invitation - --identity identity
  "$old/terraform-provider-remotefs" install >/dev/null
  $cli init >/dev/null
  $cli apply -auto-approve >/dev/null
  watch "$old"
  deliver the-first-secret

  kill $server; wait $server
  serve "$new" "${REMOTEFS_BASE_URL#https://}"
  deliver after-the-server

  "$new/terraform-provider-remotefs" install >/dev/null
  $cli init -upgrade >/dev/null
  grep "version *= \"$("$new/terraform-provider-remotefs" --version | cut -d ' ' -f 2)\"" .terraform.lock.hcl
  $cli plan -detailed-exitcode -no-color >plan.txt || { cat plan.txt; exit 1; }
  $cli apply -auto-approve >/dev/null
  deliver after-the-provider

  kill $agent; wait $agent
  watch "$new"
  "$new/davkeep" hosts --wait 1m
  deliver after-the-agent
  # The hook has run once for each secret.
  [ "$(wc -l <reloads)" = 4 ]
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
