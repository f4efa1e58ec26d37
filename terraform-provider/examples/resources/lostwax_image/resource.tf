variable "image_file" {
  type = string
}

resource "lostwax_image" "base" {
  name     = "base"
  source   = var.image_file
  checksum = filesha256(var.image_file)
}
