variable "secret" {
  type      = string
  default   = null
  ephemeral = true
}

resource "random_bytes" "salt" {
  length = 16
}

resource "remotefs_file" "secret" {
  path           = "/secret"
  inline_content = var.secret
  hash_salt      = random_bytes.salt.hex
}
