"""Tuned kernels for cores without caches, where registers, RAM and flash are all scarce.

The kernels are written once against a `Core`, whose methods are those of a plain scalar processor. `dsp/` and `helium/`
override what their instruction sets do better. Weights stay bytes, no step uses floating point, scratch memory lies
in the arena, and a result may be written over its operand.
"""
