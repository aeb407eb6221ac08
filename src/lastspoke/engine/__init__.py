"""The rules behind the public handles, each written once, in synchronous code."""
