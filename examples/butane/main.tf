# Butane's output, merged with a fragment that holds an ephemeral secret. See docs/ignition.md.
# After an edit of base.bu, run: butane --strict base.bu >base.ign
terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
    random   = { source = "hashicorp/random", version = ">= 3.7" }
  }
}

locals { version = filesha256("${path.module}/base.ign") }

ephemeral "random_password" "join_token" { length = 40 }

resource "remotefs_file" "config" {
  path            = "/boot/web1.ign"
  content_version = local.version # So an edit writes the config again, with a new secret.

  inline_content = jsonencode({
    ignition = {
      version = "3.3.0"
      config  = { merge = [{ source = "data:;base64,${filebase64("${path.module}/base.ign")}" }] }
    }
    storage = { files = [{
      path     = "/etc/join-token"
      mode     = 384 # 0600
      contents = { source = "data:;base64,${base64encode(ephemeral.random_password.join_token.result)}" }
    }] }
  })
}

resource "remotefs_boot_link" "config" {
  path    = remotefs_file.config.path
  keepers = { version = local.version }
}

output "pointer_config" {
  value     = remotefs_boot_link.config.pointer_config
  sensitive = true
}
