# Each host's identity, and its user data in two forms. Give a machine one of them.
variable "hosts" { type = map(set(string)) } # Each host's name, and its groups.
variable "binary" { type = string }          # The static davkeep for the hosts' processor.

resource "remotefs_identity" "host" {
  for_each = var.hosts
  name     = each.key
  groups   = each.value
}

resource "remotefs_file" "binary" {
  path         = "/pub/davkeep"
  file_content = var.binary
}

resource "remotefs_boot_link" "host" {
  for_each = var.hosts
  path     = "/boot/${each.key}.ign"
  keepers  = { identity = remotefs_identity.host[each.key].id }
}

locals {
  binary_hash = filesha512(var.binary)
  binary_url  = { for name, link in remotefs_boot_link.host : name => "${split("/.davkeep/", link.url)[0]}${remotefs_file.binary.path}" }
  pull_config = file("${path.module}/pull.toml")
  units       = { for name in fileset(path.module, "*.service") : name => file("${path.module}/${name}") }
}

resource "remotefs_file" "config" {
  for_each    = var.hosts
  path        = remotefs_boot_link.host[each.key].path
  permissions = "0600" # It holds the invitation.
  inline_content = jsonencode({
    ignition = { version = "3.3.0" }
    storage = { files = [ # Modes are decimal: 493 is 0755, and 384 is 0600.
      { path = "/usr/local/bin/davkeep", mode = 493, contents = {
        source       = local.binary_url[each.key]
        verification = { hash = "sha512-${local.binary_hash}" }
      } },
      { path = "/etc/davkeep/invitation.json", mode = 384, contents = {
        source = "data:;base64,${base64encode(remotefs_identity.host[each.key].invitation)}"
      } },
      { path = "/etc/davkeep/pull.toml", mode = 384, contents = {
        source = "data:;base64,${base64encode(local.pull_config)}"
      } },
    ] }
    systemd = { units = [for name, text in local.units : { name = name, enabled = true, contents = text }] }
  })
}

output "pointers" { # For Ignition.
  value      = { for name, link in remotefs_boot_link.host : name => link.pointer_config }
  sensitive  = true
  depends_on = [remotefs_file.config]
}

output "cloud_init" { # For cloud-init. An imported identity has no invitation.
  sensitive = true
  value = { for name, host in remotefs_identity.host : name => "#cloud-config\n${jsonencode({
    write_files = concat([
      { path = "/etc/davkeep/invitation.json", permissions = "0600", content = host.invitation },
      { path = "/etc/davkeep/pull.toml", permissions = "0600", content = local.pull_config },
      { path = "/etc/davkeep/ca.crt", permissions = "0644", content = try(jsondecode(host.invitation).ca, "") },
    ], [for unit, text in local.units : { path = "/etc/systemd/system/${unit}", permissions = "0644", content = text }])
    runcmd = [
      "set -e",
      "curl -fsS --retry 10 --retry-connrefused --cacert /etc/davkeep/ca.crt -o /usr/local/bin/davkeep '${local.binary_url[name]}'",
      "echo '${local.binary_hash}  /usr/local/bin/davkeep' | sha512sum --check",
      "chmod 755 /usr/local/bin/davkeep",
      "systemctl enable --now --no-block ${join(" ", keys(local.units))}",
    ]
  })}" }
}
