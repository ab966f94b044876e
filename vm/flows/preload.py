"""Imported once, by the process that served runs are forked from, so that none of them pays for an import."""

from vm.flows import LEARNERS
from vm.runtime import import_quickly

import_quickly("vm.flows.workers", *LEARNERS, "vm.pipeline.weights", "fastapi.encoders")
