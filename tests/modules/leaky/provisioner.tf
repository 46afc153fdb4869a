# Leaks in: the output of apply
ephemeral "random_password" "db" { length = 24 }

resource "terraform_data" "write" {
  provisioner "local-exec" {
    command     = "printenv PASSWORD >printed"
    environment = { PASSWORD = ephemeral.random_password.db.result }
  }
  provisioner "local-exec" {
    command = "cat printed"
  }
}
