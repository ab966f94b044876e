"""An EWMA run-to-run controller that `vm api` feeds after every wafer. docs/service.md shows its use."""

from collections import defaultdict
from typing import Any

import httpx

Row = dict[str, Any]

# Trust is low after a shift, when control is needed most. So a doubtful estimate counts less, but it counts.
SHARES = {"ok": 1.0, "low": 0.5}


class Ewma:
    """An EWMA tracks, for each tool, how far wafers would be off target with the recipe left alone."""

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.offsets = defaultdict[str, float](float)

    def correction(self, tool: str) -> float:
        """Return the next wafer's correction, in the target's unit. Divide by the process gain to set it."""
        return -self.offsets[tool]

    def update(self, tool: str, error: float, share: float = 1.0) -> None:
        """Take in how far a wafer would have been off without its correction, at a `share` of the weight."""
        self.offsets[tool] += share * self.weight * (error - self.offsets[tool])


class Controller(Ewma):
    """The knob is one of the posted sensors, and is named in `sensors.controls`. So vm sees what was made."""

    def __init__(self, weight: float, service: httpx.Client, step: str) -> None:
        super().__init__(weight)
        self.service = service
        self.step = step

    def on_run(self, tool: str, samples: list[Row], nominal: float, correction: float) -> float | None:
        """Post a run, and return its estimate."""
        (answer,) = self.service.post(f"/steps/{self.step}/runs", json=samples).raise_for_status().json()
        if answer["trust"] in SHARES:
            self.update(tool, answer["estimate"] - nominal - correction, SHARES[answer["trust"]])
        return answer["estimate"]

    def on_measurement(self, result: Row) -> None:
        """Post the gauge's own reading. It reaches the controller through the later estimates."""
        self.service.post(f"/steps/{self.step}/measurements", json=[result]).raise_for_status()
