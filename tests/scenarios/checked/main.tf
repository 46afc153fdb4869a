variable "input" {
  type    = string
  default = "first"
}

variable "output" {
  type    = string
  default = "first"
}

resource "terraform_data" "it" {
  input = var.input
}

check "configuration" {
  data "local_file" "it" {
    filename = "main.tf"
  }

  assert {
    condition     = data.local_file.it.content != ""
    error_message = "The file is empty."
  }
}

output "it" {
  value = var.output
}
