variable "secret" {
  type      = string
  sensitive = true
}

resource "local_sensitive_file" "it" {
  filename = "secret.txt"
  content  = var.secret
}

resource "terraform_data" "it" {
  input = var.secret
}

resource "remotefs_file" "unsalted" {
  path         = "/unsalted"
  file_content = local_sensitive_file.it.filename
}
