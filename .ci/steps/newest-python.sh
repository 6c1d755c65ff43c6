# The tests of what newer Pythons changed: how cells compile, how pools start, and how strictly certificates are checked.
micromamba create -q -y -p "$CI_WORK/py314" -c conda-forge python=3.14
uv venv --quiet --clear --python "$CI_WORK/py314/bin/python" "$CI_WORK/newest"
uv pip install --quiet --python "$CI_WORK/newest" -c constraints.txt -e '.[dev]'
"$CI_WORK/newest/bin/pytest" -q -m "" -n auto tests/network/test_authorities.py \
  tests/kernel/test_plain_cells.py tests/kernel/test_commands.py \
  tests/sandbox/test_launching.py::test_a_process_pool_runs_a_cells_function \
  tests/models/test_failures.py::test_a_companys_loose_authority_is_trusted_and_no_more
