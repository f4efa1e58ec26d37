"""Cold migration between the slots of base servers that share a pool.

The frame is that of ``transfer``: a service step, a journal on each node, and actions that can be
repeated. But nothing is sent. The source detaches the volume, and the destination attaches it.

The pool lets one slot have a volume at a time, and takes it only from a slot that is off. So at
most one copy runs, and whichever node has attached the volume has won any race. The destination
never deletes it. The source answers for it for as long as its journal names it.
"""
