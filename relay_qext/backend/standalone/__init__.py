"""The files of a model as a C library that needs no runtime: a header, and an object made from LLVM IR or C."""
