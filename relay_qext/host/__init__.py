"""The only code that knows Relax from Relay.

`protocol` says what a host must provide, `relax/` and `relay/` each provide it, and `dialect` picks the installed one.
The rest is written once for both hosts: `reader` turns a module into a graph, and `writer` turns a graph into a module.
"""
