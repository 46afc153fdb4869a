variable "files" {
  type = number
}

variable "salt" {
  type    = string
  default = null
}

variable "edition" {
  type    = string
  default = null
}

resource "remotefs_file" "each" {
  count           = var.files
  path            = "/files/${count.index}"
  inline_content  = "the content of file ${count.index}\n"
  hash_salt       = var.salt
  content_version = var.edition
}
