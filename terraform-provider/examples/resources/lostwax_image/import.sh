terraform import lostwax_image.base base
