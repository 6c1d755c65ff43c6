# TRL and hames in an environment of their own, for examples/co-learning. torch comes through pip,
# which takes a CPU build if it is configured with one.
python -m venv --clear "$CI_WORK/training"
export HAMES_TEST_TRAINING_PYTHON="$CI_WORK/training/bin/python"
"$HAMES_TEST_TRAINING_PYTHON" -m pip install --quiet --no-deps --no-compile \
  "$(grep '^torch==' examples/co-learning/requirements.txt)"
uv pip install --quiet --python "$HAMES_TEST_TRAINING_PYTHON" -c constraints.txt \
  -r examples/co-learning/requirements.txt ".[lab,local]"
