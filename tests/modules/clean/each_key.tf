resource "remotefs_file" "it" {
  for_each       = toset(["first-host", "second-host"])
  path           = "/hosts/${each.key}"
  inline_content = each.key
}
