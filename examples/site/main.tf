# A whole folder, as one resource. Try it with: davkeep run --root files -- terraform apply

terraform {
  required_version = ">= 1.11"
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}

resource "remotefs_tree" "site" {
  path       = "/www"
  source_dir = "${path.module}/public"
  exclude    = [".DS_Store", "*.map"]
}
