variable "content" {
  type    = string
  default = null
}

resource "random_pet" "name" {}

resource "remotefs_file" "pet" {
  path           = "/pets/of/mine.txt"
  inline_content = var.content == null ? random_pet.name.id : var.content
}
