"""Hold images to ``[conductor]permitted_image_formats``.

The image service tells a format by content, in a sandbox, and refuses a file that is not what it
was declared to be. So a declared format is judged before the download, and every image after it.
"""

from ironic.common import images
from ironic.conf import CONF
from ironic.objects.node import Node

from lostwax_ironic.errors import FormatNotPermitted

# The service's ``raw`` covers what Ironic's inspector calls ``gpt``. ``vpc`` is qemu-img's name.
_SYNONYMS = ({"raw", "gpt"}, {"vhd", "vpc"})


def declared(node: Node) -> str | None:
    """Return the format that the node's image is said to have, if that is permitted."""
    name = node.instance_info.get("image_disk_format")
    if not name or name == "unknown":
        return None
    check(str(name))
    return str(name)


def check(name: str | None) -> None:
    """Raise unless the operator permits the format, or has turned such checks off."""
    if name is None or CONF.conductor.disable_deep_image_inspection:
        return
    names = next((each for each in _SYNONYMS if name.lower() in each), {name.lower()})
    if not any(map(images.image_format_permitted, names)):
        permitted = ", ".join(CONF.conductor.permitted_image_formats)
        raise FormatNotPermitted(format=name, permitted=permitted)
