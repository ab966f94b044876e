"""The service on a store in object storage."""

import pytest

from vm.api.served import ServedStep
from vm.pipeline import export

pytestmark = pytest.mark.xdist_group("remote")


def test_an_answer_is_kept_in_the_bucket(bucket, line, step_with):
    step = step_with(store=f'store = "{bucket}/store"')
    step.run()
    samples = line.traces[line.traces["wafer"] == line.summary["wafer"].iloc[-1]].assign(wafer="new")
    body = samples.to_json(orient="records", date_format="iso").encode()
    (answer,) = ServedStep(step.config).post("sensors", body).answer
    assert ServedStep(step.config).post("sensors", body).answer[0]["estimate"] == answer["estimate"]
    assert step.run().read == 1
    first = export.estimates(step.config, first=True).set_index("wafer")
    assert first.loc["new", "estimate"] == answer["estimate"]
