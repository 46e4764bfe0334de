"""The only code that knows Relax from Relay.

`relax/` and `relay/` hold the same modules with the same functions, and `dialect` picks one of the two. Everything
else here is written once over them. This file imports nothing, so that `runtime` loads without TVM's compiler.
"""
