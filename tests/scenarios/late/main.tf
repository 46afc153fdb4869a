variable "base_url" {
  type = string
}

variable "round" {
  type    = string
  default = "1"
}

resource "terraform_data" "host" {
  input            = var.base_url
  triggers_replace = var.round

  provisioner "local-exec" {
    command = "printf 'made in round ${var.round}' > made.txt"
  }
}

provider "remotefs" {
  webdav = { base_url = terraform_data.host.output }
}

resource "remotefs_file" "it" {
  path         = "/file"
  file_content = "made.txt"
  depends_on   = [terraform_data.host]
}

resource "remotefs_file" "own" {
  path           = "/own"
  inline_content = "on its own endpoint"
  webdav         = { base_url = "${terraform_data.host.output}/other" }
}

ephemeral "remotefs_file" "it" {
  path = remotefs_file.it.path
}

resource "remotefs_file" "copy" {
  path            = "/copy"
  inline_content  = ephemeral.remotefs_file.it.content
  content_version = remotefs_file.it.revision
}
