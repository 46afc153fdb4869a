variable "files" {
  type = number
}

resource "local_file" "each" {
  count    = var.files
  filename = "files/${count.index}"
  content  = "the content of file ${count.index}\n"
}
