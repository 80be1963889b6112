"""Training in several processes at once, each on its own rows. `gbdt.dask` is the transport.

All of them run the ordinary training code in lockstep, and ask their communicator for whatever
depends on all rows. So every branch that leads to an exchange must depend on shared values alone.
"""
