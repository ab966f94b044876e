"""Files in; runs and measurements, or quarantine, out."""

from vm.ingest.intake import Intake, take_in

__all__ = ["Intake", "take_in"]
