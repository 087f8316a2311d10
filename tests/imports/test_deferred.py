"""Libraries that round 1 does not need are loaded later, and then work."""

import sys

from support import run

PROGRAM = """
import sys, tff_fedavg.training.loop
slow = "matplotlib pandas scipy.signal scipy.sparse scipy.special scipy.stats sklearn".split()
print([name for name in slow if name in sys.modules])
import dp_accounting, keras, numpy as np, pandas, sklearn.base
model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
model.compile(loss="mse", run_eagerly=True)
assert model.evaluate(pandas.DataFrame({"a": [1.0], "b": [2]}), pandas.Series([5]), verbose=0) == 4
from keras.wrappers import SKLearnClassifier
assert issubclass(SKLearnClassifier, sklearn.base.BaseEstimator)
assert "SKLearnRegressor" in dir(sys.modules["tensorflow"].keras.wrappers)
keras.visualization.plot_image_gallery(np.zeros((1, 4, 4, 3)), path="gallery.png")
print(round(dp_accounting.get_epsilon_gaussian(1.0, 1e-5), 3))
"""


def test_they_load_on_first_use(tmp_path):
    result = run(sys.executable, "-c", PROGRAM, cwd=tmp_path)
    assert result.stdout == "[]\n4.377\n", result.stderr
    assert (tmp_path / "gallery.png").exists()


def test_reading_a_table_loads_no_tensorflow():
    program = "import sys, tff_fedavg; tff_fedavg.from_dataframe({'a': [1, 5], 'y': [0, 1]}, 'y')"
    result = run(sys.executable, "-c", f"{program}; print('tensorflow' in sys.modules)")
    assert result.stdout == "False\n", result.stderr
