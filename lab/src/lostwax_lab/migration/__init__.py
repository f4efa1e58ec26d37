"""Moving instances with no Ironic, and watching them from outside as they move."""
