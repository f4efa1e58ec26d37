"""What goes onto the hosts of Nova's compute service and conductor. It imports nothing of Ironic.

``release``, ``nodes`` and ``move`` import nothing of Nova either. ``books``, ``compute``, ``data``
and ``scheduling`` lean on its private parts, and are loaded only into a release that was tested.
"""
