resource "terraform_data" "slow" {
  provisioner "local-exec" {
    command = "echo $$ >pid; exec sleep 600"
  }
}
