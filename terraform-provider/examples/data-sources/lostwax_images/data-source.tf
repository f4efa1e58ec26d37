data "lostwax_images" "all" {}

output "image_names" {
  value = data.lostwax_images.all.images[*].name
}
