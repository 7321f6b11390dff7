"""Runs ONNX files on recorded steps, as a program without rbi and torch would."""

import sys

import numpy as np

sys.modules["rbi"] = sys.modules["torch"] = None  # Importing either now fails.
import onnxruntime  # noqa: E402

model, recorded, out = sys.argv[1:]
session, steps = onnxruntime.InferenceSession(model), dict(np.load(recorded))
shapes = {one.name: one.shape for one in session.get_inputs()}
names, results = [one.name for one in session.get_outputs()], []
state = np.zeros((steps["first"].shape[1], shapes.get("state", [0, 0])[1]), np.float32)
for t, first in enumerate(steps["first"]):
    state[first] = 0
    inputs = {name: state if name == "state" else steps[name][t] for name in shapes}
    results.append(dict(zip(names, session.run(None, inputs), strict=True)))
    state = results[-1].pop("next_state", state)
np.savez(out, **{name: np.stack([one[name] for one in results]) for name in results[0]})
