"""The ``lostwax-board`` hardware type: the boards and VM slots of a base server."""
