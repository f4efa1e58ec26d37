"""Fenced instances: whom they may talk to, and what becomes of one that is found without its fence.

``fence_wish`` reads what is asked for, and ``admission`` refuses what could not keep it. A
deployment then pins its place in a cluster on its node's record, from which ``rules`` derives every
member's rules. ``delivery`` keeps the image service's copy current, and ``silence`` fails closed.
"""
