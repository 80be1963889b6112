"""Gradient-boosted decision trees with exact splits at histogram speed."""

from gbdt import _dispatch  # noqa: F401  (must run before anything imports a kernel)
