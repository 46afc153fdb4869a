# Each value of the identity is unknown in a plan that changes it.

variable "group" {
  default = "db"
}

variable "round" {
  default = "1"
}

resource "terraform_data" "name" {
  input = "h1"
}

resource "terraform_data" "settings" {
  input = { group = var.group, ttl = "1h" }
}

resource "terraform_data" "round" {
  input = var.round
}

resource "remotefs_identity" "it" {
  name    = terraform_data.name.output
  groups  = ["db", terraform_data.settings.output.group]
  ttl     = terraform_data.settings.output.ttl
  keepers = { round = terraform_data.round.output }

  lifecycle {
    create_before_destroy = true
  }

  # The new host enrols while the old identity is still there.
  provisioner "local-exec" {
    command     = "printenv INVITATION >invitation.json; \"$DAVKEEP\" enroll --invitation invitation.json --identity \"$HOSTS/round-${var.round}\""
    environment = { INVITATION = self.invitation }
  }
}
