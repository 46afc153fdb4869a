# The certificate is written only after its key, so the server holds a wrong pair for a moment.
variable "key" {
  type      = string
  ephemeral = true
}

variable "certificate" { type = string }

resource "remotefs_file" "key" {
  path           = "/in/key.pem"
  inline_content = var.key
}

resource "remotefs_file" "certificate" {
  path           = "/in/cert.pem"
  inline_content = var.certificate
  depends_on     = [remotefs_file.key]
}
