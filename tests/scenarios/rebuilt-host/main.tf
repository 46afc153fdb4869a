variable "base_url" {
  type = string
}

variable "generation" {
  type = string
}

variable "wipe" {
  description = "A command that stands for the rebuild."
  type        = string
  default     = "true"
}

variable "content" {
  type      = string
  ephemeral = true
}

resource "terraform_data" "host" {
  input            = var.base_url
  triggers_replace = var.generation

  provisioner "local-exec" {
    command = var.wipe
  }
}

provider "remotefs" {
  webdav = { base_url = terraform_data.host.output }
}

resource "remotefs_file" "pinned" {
  path            = "/pinned"
  inline_content  = var.content
  content_version = 1
}

resource "remotefs_file" "tracked" {
  path           = "/tracked"
  inline_content = "tracked"
}

resource "remotefs_directory" "it" {
  path = "/directory"
}
