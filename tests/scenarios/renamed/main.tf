moved {
  from = remotefs_file.it
  to   = remotefs_file.renamed
}

resource "remotefs_file" "renamed" {
  path           = var.path
  inline_content = var.content
  overwrite      = var.overwrite
}
