"""Kernels that apply finished trees: prediction and SHAP."""
