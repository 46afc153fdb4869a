# Leaks in: random_bytes.key.base64
resource "random_bytes" "key" { length = 32 }

resource "remotefs_file" "it" {
  path           = "/app/secret"
  inline_content = "KEY=${random_bytes.key.base64}"
}
