terraform {
  required_providers {
    remotefs = { source = "terraform.local/davkeep/remotefs" }
  }
}
