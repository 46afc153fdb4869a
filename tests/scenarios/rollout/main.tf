variable "round" { default = "1" }
variable "hosts" { default = "h1" }
variable "except" { default = "" }
variable "timeout" { default = "1m" }
variable "overwrite" { default = null }

resource "remotefs_file" "it" {
  path            = "/in/a"
  inline_content  = "secret ${var.round}"
  content_version = var.round
  overwrite       = var.overwrite
}

resource "remotefs_rollout" "it" {
  files   = { (remotefs_file.it.path) = remotefs_file.it.revision }
  hosts   = split(",", var.hosts)
  except  = compact([var.except])
  timeout = var.timeout
}
