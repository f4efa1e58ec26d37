data "lostwax_image" "base" {
  name = "base"
}

output "bytes_to_copy" {
  value = data.lostwax_image.base.data_bytes
}
