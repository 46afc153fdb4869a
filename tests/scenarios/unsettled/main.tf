variable "value" {
  type    = string
  default = null
}

output "it" {
  value = var.value == null ? uuid() : var.value
}
