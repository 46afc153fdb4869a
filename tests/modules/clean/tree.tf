resource "remotefs_tree" "it" {
  path       = "/www"
  source_dir = path.module
  exclude    = [".terraform*", "terraform.tfstate*"]
}
