variable "paths" {
  description = "The path of each file; its key is its content."
  type        = map(string)
}

resource "remotefs_file" "each" {
  for_each       = var.paths
  path           = each.value
  inline_content = each.key
}
