"""The simulated line that `vm demo` writes, and on which the tutorial and the how-to pages work."""

from vm.demo.files import WRITTEN, write_demo

__all__ = ["WRITTEN", "write_demo"]
