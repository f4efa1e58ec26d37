"""Show Lostwax's disk copy in the list of instances and in an instance's overview."""

FEATURE = "lostwax"
ADD_INSTALLED_APPS = ["lostwax_horizon"]
ADD_JS_FILES = ["lostwax/disk-copy.js"]
ADD_SCSS_FILES = ["lostwax/disk-copy.scss"]
