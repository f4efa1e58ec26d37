"""Migrations, checkpoints, snapshots and restores.

A service step only writes a journal on the source and waits. From there each of the two nodes is
moved on by its own conductor, which reads the other's journal. Every action can be repeated, so
a conductor may die anywhere. Who owns the instance is the image service's to say.

Boards play other parts in the same frame: see ``board.move``.
"""
