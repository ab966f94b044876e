"""Imported once, by the process that served runs are forked from, so that none of them pays for an import."""

from vm.imports import import_quickly

import_quickly(
    *("vm.flows.workers", "vm.estimate.challengers", "vm.estimate.target", "vm.pipeline.weights"),
    *("fastapi.encoders", "pandera.pandas"),
)
