# A module under test. Run: terraform init && davkeep run -- terraform test

terraform {
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

variable "greeting" {
  type = string
}

resource "remotefs_file" "motd" {
  path           = "/etc/motd"
  inline_content = "${var.greeting}\n"
}

data "remotefs_file" "motd" {
  path       = remotefs_file.motd.path
  depends_on = [remotefs_file.motd]
}
