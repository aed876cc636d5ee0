"""The types of layer that a model is built from.

To add one, write a class that implements `Layer`, and give it its place in `shape.model_blocks`.
"""
