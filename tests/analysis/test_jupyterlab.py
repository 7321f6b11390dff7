"""The viewer in JupyterLab and a real browser, through reloads of the page and runs of its cell."""

import json
import secrets

import nbformat
import pytest

from tests.support import commands
from tests.support.browser import browser_page
from tests.support.commands import wait_until

# The kernel notes each viewer's steps and its closing in a file, where the test can count them.
CELL = """
import rbi
viewer = rbi.watch(fps=5)
def note(text, name=viewer.widget.model_id):
    with open("notes.txt", "a") as file:
        print(name, text, file=file)
viewer._image.observe(lambda _, note=note: note("step"), "value")
viewer._image.observe(lambda _, note=note: note("closed"), "comm")
viewer
"""
IS_READY = """
window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == "idle"
"""


class Lab:
    def __init__(self, page, notes):
        self.page, self._notes = page, notes

    def notes(self):
        return [line.split() for line in self._notes.read_text().splitlines()]

    def until(self, condition):
        wait_until(lambda: self.page.wait_for_timeout(100) or condition())

    def players(self):
        """Wait for some steps, and return the viewers that took them."""
        start = len(self.notes())
        self.until(lambda: len(self.notes()) >= start + 8)
        return {name for name, _ in self.notes()[start:]}

    def is_still(self):
        before = self.notes()
        self.page.wait_for_timeout(3000)
        return self.notes() == before

    def press(self, icon):
        self.page.locator(f".widget-play button:has(.fa-{icon})").click()

    def run_cell(self):
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    def save_and_reload(self, notebook):
        saved = notebook.stat().st_mtime_ns
        self.page.evaluate("jupyterapp.commands.execute('docmanager:save')")
        self.until(lambda: notebook.stat().st_mtime_ns > saved)
        self.page.reload()
        self.page.locator(".widget-play").wait_for()


@pytest.mark.timeout(600)
def test_the_viewer_survives_a_reload_and_ends_when_its_cell_runs_again(
    shell, tmp_path, monkeypatch
):
    assert commands.train(steps=10) == 0
    notebook, token = tmp_path / "a.ipynb", secrets.token_hex()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel), notebook
    )
    (tmp_path / "notes.txt").touch()
    for name in ("CONFIG", "DATA", "RUNTIME"):
        monkeypatch.setenv(f"JUPYTER_{name}_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("JUPYTER_TOKEN", token)
    options = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser"
    options += " --LabApp.news_url=None --LabApp.extension_manager=readonly"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    with browser_page() as page:
        server = shell.python("-m", "jupyterlab", *options.split())
        try:
            wait_until(lambda: "is running at" in server.output)
            (details,) = tmp_path.glob("jupyter/jpserver-*.json")
            page.goto(f"{json.loads(details.read_text())['url']}lab/tree/a.ipynb?token={token}")
            page.wait_for_function(IS_READY)
            lab = Lab(page, tmp_path / "notes.txt")
            lab.run_cell()
            (first,) = lab.players()
            assert "greedy policy" in page.locator(".widget-label").last.inner_text()

            lab.save_and_reload(notebook)
            assert lab.players() == {first}
            lab.press("pause")
            lab.until(lab.is_still)
            lab.save_and_reload(notebook)
            assert lab.is_still()
            lab.press("play")
            assert lab.players() == {first}

            lab.run_cell()
            lab.until(lambda: [first, "closed"] in lab.notes())
            (second,) = lab.players()
            assert second != first
            page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
            lab.until(lab.is_still)
        finally:
            server.terminate()  # It shuts its kernel down.
            server.finish(60)
