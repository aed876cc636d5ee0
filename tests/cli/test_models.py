from tests.workload.model.test_models import COUNTS


def test_the_table_has_a_line_per_model_with_its_whole_count(placer_cli):
    rows = [line.split()[:2] for line in placer_cli("models").out.splitlines()[2:]]
    assert rows == [[name, f"{total:,}"] for name, (total, _) in sorted(COUNTS.items())]


def test_json(placer_cli):
    models = placer_cli("models --json").json
    assert {m["name"]: (m["parameters"], m["active_parameters"]) for m in models} == COUNTS
