ephemeral "random_password" "db" { length = 24 }

resource "remotefs_file" "it" {
  path            = "/app/secret"
  inline_content  = ephemeral.random_password.db.result
  content_version = "1"
  recipients      = ["age1xyjmdzkpmzl54cgcm3vlant0xlj96utycysmv5fawpavq506eygq38ew0m"]
}
