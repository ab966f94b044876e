import pandas as pd

from vm.history.routes import usual_routes
from vm.schemas.names import SEPARATOR


def test_a_run_that_skips_or_reorders_belongs_to_the_usual_route():
    routes = ["123"] * 30 + ["456"] * 50 + ["45", "465", "13", "4567", "8"]
    found = usual_routes(pd.Series([SEPARATOR.join(route) for route in routes]))
    plain = {route.replace(SEPARATOR, ""): tool.replace(SEPARATOR, "") for route, tool in found.items()}
    assert plain == {
        "123": "123",
        "13": "123",
        "456": "456",
        "45": "456",
        "465": "456",
        "4567": "456",
        "8": "8",
    }
