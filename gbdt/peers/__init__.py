"""Training in several processes at once, each on its own rows.

All of them run the ordinary training code in lockstep, and ask their `Peers` for whatever depends
on all rows. So every branch that leads to an exchange must depend on shared values alone. On one
machine there are no others to ask, and an exchange returns what it was given.
"""
