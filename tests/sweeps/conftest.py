import pytest

GAME = """steps = 200
[problem]
kind = "bilinear"
size = 4
[network]
graph = "ring"
agents = 5
[algorithm]
mu_x = 0.1
"""


@pytest.fixture
def game(tmp_path, monkeypatch):
    """A small spec file, in the present folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "game.toml").write_text(GAME)
    return tmp_path / "game.toml"
