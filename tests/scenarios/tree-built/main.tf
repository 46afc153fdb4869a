variable "release" {
  default = "1"
}

variable "page" {
  default = "index.html"
}

resource "terraform_data" "build" {
  triggers_replace = var.release

  provisioner "local-exec" {
    command = "rm -rf source && mkdir source && printf ${var.release} >source/${var.page}"
  }
}

resource "remotefs_tree" "it" {
  path            = "/site"
  source_dir      = "source"
  content_version = terraform_data.build.id
}
