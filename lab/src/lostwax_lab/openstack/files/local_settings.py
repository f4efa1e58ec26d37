"""Horizon's settings in the lab. What differs between labs comes from the environment."""

import os

from openstack_dashboard.settings import MIDDLEWARE

SECRET_KEY = os.environ["LOSTWAX_HORIZON_SECRET"]
STATIC_ROOT = os.environ["LOSTWAX_HORIZON_STATIC"]
OPENSTACK_KEYSTONE_URL = os.environ["LOSTWAX_HORIZON_KEYSTONE"]

ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
MIDDLEWARE = ("whitenoise.middleware.WhiteNoiseMiddleware", *MIDDLEWARE)
COMPRESS_OFFLINE = True
# Each theme is compiled, which takes long.
AVAILABLE_THEMES = [("default", "Default", "themes/default")]
# Sessions are in here too, and Horizon's templates would crowd them out of a small cache.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}
# Browsers share cookies between ports, and labs run side by side.
SESSION_COOKIE_NAME = f"session-{os.environ['LOSTWAX_HORIZON_PORT']}"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

# The lab has no Cinder, no routers and no consoles.
LAUNCH_INSTANCE_DEFAULTS = {"config_drive": True, "create_volume": False}
OPENSTACK_NEUTRON_NETWORK = {"enable_router": False}
CONSOLE_TYPE = None
