# Hosts that enrol themselves, and a password for those in the group db. See docs/hosts.md.
terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

variable "hosts" { type = map(set(string)) } # Each host's name, and its groups.
variable "binary" { type = string }          # The static davkeep for the hosts' processor.
variable "rotation" { default = "1" }        # Change this for a new password.

ephemeral "random_password" "db" { length = 32 }

resource "remotefs_file" "password" {
  path            = "/shared/db/password"
  inline_content  = ephemeral.random_password.db.result
  content_version = var.rotation
}

resource "remotefs_file" "binary" {
  path         = "/pub/davkeep"
  file_content = var.binary
}

resource "remotefs_identity" "host" {
  for_each = var.hosts
  name     = each.key
  groups   = each.value
}

resource "remotefs_boot_link" "host" {
  for_each = var.hosts
  path     = "/boot/${each.key}.ign"
  keepers  = { identity = remotefs_identity.host[each.key].id }
}

locals { binary_hash = "sha512-${filesha512(var.binary)}" }

resource "remotefs_file" "config" {
  for_each = var.hosts
  path     = remotefs_boot_link.host[each.key].path
  inline_content = jsonencode({
    ignition = { version = "3.3.0" }
    storage = { files = [ # Modes are decimal: 493 is 0755, and 384 is 0600.
      { path = "/usr/local/bin/davkeep", mode = 493, contents = {
        source       = "${split("/.davkeep/", remotefs_boot_link.host[each.key].url)[0]}${remotefs_file.binary.path}"
        verification = { hash = local.binary_hash }
      } },
      { path = "/etc/davkeep/invitation.json", mode = 384, contents = {
        source = "data:;base64,${base64encode(remotefs_identity.host[each.key].invitation)}"
      } },
      { path = "/etc/davkeep/pull.toml", mode = 384, contents = {
        source = "data:;base64,${filebase64("${path.module}/pull.toml")}"
      } },
    ] }
    systemd = { units = [
      for name in fileset(path.module, "*.service") :
      { name = name, enabled = true, contents = file("${path.module}/${name}") }
    ] }
  })
}

output "pointers" { # Each host's user data.
  value      = { for name, link in remotefs_boot_link.host : name => link.pointer_config }
  sensitive  = true
  depends_on = [remotefs_file.config, remotefs_file.password]
}
