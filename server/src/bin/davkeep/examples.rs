//! The examples at the end of `--help`. The generator of man pages includes this file too.

pub(crate) const MAIN: &str = "\
Examples:
  davkeep serve                       serve ./files on https://127.0.0.1:8443
  eval \"$(davkeep env)\"               point the remotefs provider at that server
  davkeep run -- terraform test       a throwaway server for one command";

pub(crate) const SERVE: &str = "\
Examples:
  davkeep serve --root site --local-listen 127.0.0.1:8080
  davkeep serve --test --exit-with-stdin
  davkeep serve --listen 127.0.0.1:0 --ready-file ready.json
  davkeep serve --config davkeep.toml --listen 0.0.0.0:8443 \
    --url https://files.example.test:8443";

pub(crate) const RUN: &str = "\
Examples:
  davkeep run -- terraform test
  davkeep run --test -- pytest
  davkeep run --keep-uploads ../uploads -- terraform apply";

pub(crate) const CERT: &str = "\
Examples:
  davkeep cert issue web1 --out certs
  davkeep cert invite web2 --group db > invitation.json
  davkeep cert list
  davkeep cert revoke web1";

pub(crate) const ENROLL: &str = "\
Example:
  davkeep enroll --invitation invitation.json --identity /var/lib/davkeep-pull";

pub(crate) const PULL: &str = "\
Examples:
  davkeep pull /shared/db/password /etc/app/password --identity /var/lib/davkeep-pull
  davkeep pull /hosts/web1/ /etc/app --identity DIR --exec 'systemctl reload app' --watch
  davkeep pull --config /etc/davkeep/pull.toml --watch";

pub(crate) const ISSUE: &str = "\
Examples:
  davkeep cert issue admin --out certs --p12
  davkeep cert issue web1 --out certs --csr web1.csr --ttl 90d";

pub(crate) const CA: &str = "\
Example:
  davkeep ca rotate    enrolled hosts follow by themselves; give others a new certificate and ca.crt
  davkeep ca retire";

pub(crate) const LINK: &str = "\
Examples:
  davkeep link /hosts/web1.ign --pointer > user-data.ign
  davkeep link /hosts/web1/token --ttl 10m --in-url
  davkeep link /hosts/web1.ign --mac 52:54:00:00:00:05 --from 192.0.2.0/24";

pub(crate) const LINKS: &str = "\
Examples:
  davkeep links list
  davkeep links revoke 5f0c2e9a41b7d3866a1e04cd";
