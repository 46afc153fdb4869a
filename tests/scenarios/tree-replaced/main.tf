variable "round" {
  default = "1"
}

variable "fail" {
  type    = bool
  default = false
}

resource "terraform_data" "round" {
  input = var.round
}

resource "remotefs_tree" "it" {
  count      = 4
  path       = "/${count.index}"
  source_dir = "source"

  lifecycle {
    create_before_destroy = true
    replace_triggered_by  = [terraform_data.round]
  }
}

# Stands between the new trees' creates and the old ones' deletes.
resource "terraform_data" "dependent" {
  triggers_replace = var.round
  depends_on       = [remotefs_tree.it]

  provisioner "local-exec" {
    command = var.fail ? "false" : "true"
  }
}
