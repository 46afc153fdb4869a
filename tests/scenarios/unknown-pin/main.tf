variable "round" {
  type = string
}

# Replaced in each round, so its output is unknown at plan and then turns out the same.
resource "terraform_data" "later" {
  input            = { edition = "1", salt = "000102030405060708090a0b0c0d0e0f" }
  triggers_replace = var.round
}

resource "remotefs_file" "version" {
  path            = "/version"
  inline_content  = "round ${var.round}"
  content_version = terraform_data.later.output.edition
}

resource "remotefs_file" "salt" {
  path           = "/salt"
  inline_content = "always the same"
  hash_salt      = terraform_data.later.output.salt
}

resource "remotefs_file" "keepers" {
  path           = "/keepers"
  inline_content = "round ${var.round}"
  keepers        = { edition = terraform_data.later.output.edition }
}
