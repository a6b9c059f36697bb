from fanflow.scaffold.catalog import TEMPLATE_ROOT, TEMPLATES
from tests.support.commands import flow
from tests.support.projects import flow_here


def test_every_template_is_listed_with_its_shape(tmp_path):
    done = flow_here("templates", cwd=tmp_path)
    listed = [line.split()[0] for line in done.stdout.splitlines() if line.startswith("flow-")]
    assert sorted(listed) == sorted(path.name for path in TEMPLATE_ROOT.glob("flow-*"))
    assert all(line in done.stdout for each in TEMPLATES.values() for line in each.shape)


def test_a_console_with_only_ascii_gets_drawings_in_ascii(tmp_path):
    done = flow("templates", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert "START -+- agent_a -+- merge -- business_logic -- END" in done.stdout
    assert "\\" not in done.stdout
